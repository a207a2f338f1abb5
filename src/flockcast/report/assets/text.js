// The data, and the words for it. A user's text reaches the page only as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { run, overall } = data;
const byName = new Map(data.sites.map((site) => [site.name, site]));
const charted = data.sites.filter((site) => site.chart);
const [firstAhead, lastAhead] = [run.ahead[0], run.ahead.at(-1)];
const spanOf = (duration) => duration.replace(/^1 /, ""); // "the next hour", not "the next 1 hour"
const SAME = 0.01; // a ratio this near to 1 is no difference

// Children that are false or null are left out, so that a caller can write `condition && child`.
const present = (items) => items.filter((item) => item != null && item !== false);

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const fill = (id, ...children) => $(id).replaceChildren(...present(children));
const sentences = (...parts) => parts.filter(Boolean).join(" ");

function reveal(id, condition) {
  $(id).hidden = !condition;
  return Boolean(condition);
}

function tile(title, figure, meaning, poor = false) {
  const value = element("b", { class: poor && "poor" }, figure);
  return element("div", { class: "tile" }, element("span", {}, title), value, element("span", {}, meaning));
}

// A time that breaks, where it must, between the date and the clock.
const timeText = (label) =>
  element(
    "span",
    {},
    ...label.split(/(?<=,) /).flatMap((part, index) => [index > 0 && " ", element("span", { class: "whole" }, part)]),
  );

const formats = [];
function number(value, places = 0) {
  if (value == null) return "–";
  if (places > 8 || Math.abs(value) >= 1e15) return value ? value.toExponential(3).replace("-", "−") : "0";
  formats[places] ??= new Intl.NumberFormat("en", { minimumFractionDigits: places, maximumFractionDigits: places });
  return formats[places].format(+value.toFixed(places) || 0).replace("-", "−");
}

const signed = (value, places) => (value > 0 ? "+" : "") + number(value, places);
const range = (lower, upper, places) => (lower == null ? "–" : `${number(lower, places)} to ${number(upper, places)}`);
const percent = (share, places = 0) => (share == null ? "–" : `${number(100 * share, places)}%`);
const exactPercent = (share) => `${+(100 * share).toFixed(4)}%`;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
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
    location.hash = href; // before scrolling, so that Back returns to the link
    goTo("next");
  };
  return element("a", { href, onclick }, name);
}
