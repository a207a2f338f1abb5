// What every page uses. A user's text reaches a page only as text nodes, never as markup.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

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

// With the digits that `places` would show, so that values which differ only there still do.
const scientific = (value, places) =>
  value.toExponential(places ? Math.max(0, Math.min(15, places + Math.floor(Math.log10(Math.abs(value))))) : 5);

const formats = [];
function number(value, places = 0) {
  if (value == null) return "–";
  if (places > 8 || Math.abs(value) >= 1e15) return value ? scientific(value, places).replace("-", "−") : "0";
  formats[places] ??= new Intl.NumberFormat("en", { minimumFractionDigits: places, maximumFractionDigits: places });
  return formats[places].format(+value.toFixed(places) || 0).replace("-", "−");
}

// A size, such as an error's: it gets two digits, though the values themselves may need fewer places.
const magnitude = (value, places) =>
  number(value, value > 10 ** -(places + 3) ? Math.max(places, 1 - Math.floor(Math.log10(value))) : places);
const signed = (value, places) => (value > 0 ? "+" : "") + number(value, places);
const range = (lower, upper, places) => (lower == null ? "–" : `${number(lower, places)} to ${number(upper, places)}`);
const percent = (share, places = 0) => (share == null ? "–" : `${number(100 * share, places)}%`);
const exactPercent = (share) => `${+(100 * share).toFixed(4)}%`;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
