// The forecast page's data, and the words for it.
const { run, overall } = data;
const byName = new Map(data.sites.map((site) => [site.name, site]));
const grandTotal = data.sites.find((site) => site.total && !site.groups);
const charted = data.sites.filter((site) => site.chart).sort((a, b) => collator.compare(a.name, b.name));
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

// One stretch of a site's times. It has readings up to index `now`. The last stretch goes on to the forecast.
function timesOf({ chart, starts }, number = starts.length - 1) {
  const stretch = chart.stretches[number];
  const isLatest = number === starts.length - 1;
  const [now, end] = [stretch.actual.length - 1, stretch.length - 1];
  const within = (all) => all.slice(starts[number], starts[number] + end + (isLatest ? 2 : 1)); // with a margin
  const [x, labels] = [within(data.times.x), within(data.times.labels)];
  const coming = (all) => (isLatest ? all.slice(now + 1, now + 1 + run.horizon) : []);
  return { stretch, isLatest, now, end, x, labels, comingX: coming(x), comingLabels: coming(labels) };
}

// The number of the site's stretch that has the time with this label, or -1.
const placeOfTime = new Map(data.times.labels.map((label, place) => [label, place]));
const stretchAt = ({ chart, starts }, label) =>
  starts.findIndex((start, at) => start <= placeOfTime.get(label) && placeOfTime.get(label) < start + chart.stretches[at].length);

// A gateway draws any site that it is asked for.
const requestFor = (name, hash) => `?${new URLSearchParams({ site: name })}${hash}`;

// A site's name: a link, if its chart can be shown. `at` is the label of a time that the chart must have.
function siteLink(name, at) {
  const site = byName.get(name);
  const href = addressWith(at == null ? { site: name } : { site: name, at });
  if (!site?.chart) return run.live ? element("a", { href: requestFor(name, href) }, name) : element("span", {}, name);
  if (at != null && stretchAt(site, at) < 0) return element("span", {}, name);
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    visit(href, "next");
  };
  return element("a", { href, onclick }, name);
}

// The address changes before the page scrolls, so that Back returns to the link.
function visit(hash, section) {
  if (location.hash !== hash) history.pushState(null, "", hash);
  show();
  goTo(section);
}
