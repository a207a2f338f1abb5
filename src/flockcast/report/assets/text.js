// The forecast page's data, and the words for it.
const { run, overall } = data;
const byName = new Map(data.sites.map((site) => [site.name, site]));
const grandTotal = data.sites.find((site) => site.total && !site.groups);
const charted = data.sites.filter((site) => site.chart);
const [firstAhead, lastAhead] = [run.ahead[0], run.ahead.at(-1)];
const spanOf = (duration) => duration.replace(/^1 /, ""); // "the next hour", not "the next 1 hour"
const SAME = 0.01; // a ratio this near to 1 is no difference
const RANGE = `${exactPercent(run.level)} range`;

// An error, as a ratio to some other way's error.
function compared(ratio, places = 0) {
  if (ratio == null) return "–";
  if (Math.abs(ratio - 1) < SAME / 10 ** places) return "the same";
  return `${percent(Math.abs(ratio - 1), places)} ${ratio < 1 ? "smaller" : "larger"}`;
}

const noSkill = (ratio) => ratio != null && ratio > 1 - SAME;
// A range is too narrow when it misses half as often again as it should.
const tooNarrow = (coverage) => coverage != null && 1 - coverage > 1.5 * (1 - run.level);

function skill(ratios) {
  const say = (ratio, ahead) => {
    if (ratio == null) return "";
    if (!noSkill(ratio))
      return `${ahead} ahead, the error is ${compared(ratio)} than that of repeating the last reading.`;
    return `${ahead} ahead, repeating the last reading would have done ${ratio > 1 + SAME ? "better" : "as well"}.`;
  };
  return sentences(say(ratios[0], firstAhead), run.horizon > 1 && say(ratios.at(-1), lastAhead));
}

// What is shown lives in the address, after the "#", so that links, Back and reloading all agree.
const address = () => new URLSearchParams(location.hash.slice(1));

function addressWith(changes) {
  const next = address();
  next.delete("at");
  for (const [key, value] of Object.entries(changes)) next.set(key, value);
  return `#${next}`;
}

function goTo(id) {
  $(id).scrollIntoView();
  $(id).focus({ preventScroll: true });
}

// A site's name: a link, if the site has a chart. `at` is the label of a time to show on it.
function siteLink(name, at) {
  if (!byName.get(name)?.chart) return element("span", {}, name);
  const href = addressWith(at == null ? { site: name } : { site: name, at });
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    // Before scrolling, so that Back returns to the link. An address that stays the same raises no event.
    if (location.hash === href) show();
    else location.hash = href;
    goTo("next");
  };
  return element("a", { href, onclick }, name);
}
