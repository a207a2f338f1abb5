"use strict";
// A user's text reaches the page only through textContent and append, never as markup.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { horizon, level } = data.options;
const [OURS, BAND, INK, GREY, AMBER, GOOD, BAD] = ["#1667c7", "#c9def7", "#1c2430", "#98a2b0", "#d9952b", "#14805e", "#c2521a"];
const NO_SKILL = 0.99;

const percent = (share, digits = 0) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);
const signed = (ratio) => (ratio == null ? "–" : `${ratio <= 1 ? "−" : "+"}${percent(Math.abs(1 - ratio), 1)}`);
const ahead = (step) => `${step} step${step > 1 ? "s" : ""} ahead`;
const plain = (value) => (value == null ? "–" : String(+value.toPrecision(12)));

function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function canvas(id, height, legend) {
  $(id).replaceChildren();
  const key = add($(id), "div", { class: "legend" });
  for (const { name, colour } of legend.filter((entry) => entry.name)) {
    const entry = add(key, "span");
    add(entry, "i", { style: `background:${colour}` });
    entry.append(name);
  }
  const width = $(id).clientWidth;
  return [add($(id), "svg", { viewBox: `0 0 ${width} ${height}`, role: "img" }), width];
}

function roundTicks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((size) => size * power >= rough), first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}

// The unbroken runs of [x, ...values] in columns that may hold nulls.
function runs(xs, ...columns) {
  const found = [[]];
  xs.forEach((x, index) => {
    const values = columns.map((column) => column[index]);
    if (values.every((value) => value != null)) found.at(-1).push([x, ...values]);
    else found.push([]);
  });
  return found.filter((run) => run.length);
}

// Each series has `xs`, and either `ys` for a line or `lower` and `upper` for a band.
function plot(id, { height = 230, series, xTicks, yLabel = plain, include = [] }) {
  const [svg, width] = canvas(id, height, series);
  const xs = series.flatMap((one) => one.xs);
  const ys = series.flatMap((one) => one.ys ?? [...one.lower, ...one.upper]).concat(include).filter((y) => y != null);
  let [low, high, first, last] = [Math.min(...ys), Math.max(...ys), Math.min(...xs), Math.max(...xs)];
  if (!ys.length) return add(svg, "text", { x: 10, y: 30 }, "Too few rows to draw.");
  const margin = (high - low) / 20 || Math.abs(high) / 20 || 1;
  [low, high] = [low - margin, high + margin];
  const yTicks = roundTicks(low, high, 6), left = 14 + 7 * Math.max(...yTicks.map((y) => yLabel(y).length), 3);
  const X = (x) => left + (width - left - 12) * (last > first ? (x - first) / (last - first) : 0.5);
  const Y = (y) => 6 + (height - 32) * ((high - y) / (high - low));
  for (const y of yTicks) {
    add(svg, "line", { x1: left, x2: width, y1: Y(y), y2: Y(y), stroke: "#eceff3" });
    add(svg, "text", { x: left - 8, y: Y(y) + 4, "text-anchor": "end" }, yLabel(y));
  }
  for (const [x, label] of xTicks) add(svg, "text", { x: X(x), y: height - 6, "text-anchor": "middle" }, label);
  for (const { xs, ys, lower, upper, colour, dash = "none", weight = 1.6 } of series) {
    for (const run of ys ? runs(xs, ys) : runs(xs, lower, upper)) {
      const edge = (column) => run.map((point) => `${X(point[0]).toFixed(1)},${Y(point[column]).toFixed(1)}`);
      if (!ys) add(svg, "polygon", { points: [...edge(1), ...edge(2).reverse()].join(" "), fill: colour, stroke: colour });
      else if (run.length === 1) add(svg, "circle", { cx: X(run[0][0]), cy: Y(run[0][1]), r: xs.length > 1 ? 2 : 5, fill: colour });
      else add(svg, "polyline", { points: edge(1).join(" "), fill: "none", stroke: colour, "stroke-width": weight, "stroke-dasharray": dash });
    }
  }
}

function verdict(scores) {
  const [first, last] = [scores.relative_rmse[0], scores.relative_rmse.at(-1)];
  const say = (ratio, step) =>
    ratio == null || ratio > NO_SKILL
      ? `${ahead(step)}, repeating the last value would have done as well${ratio > 1.01 ? ", or better" : ""}.`
      : `${ahead(step)}, the error is ${percent(1 - ratio)} lower than that of repeating the last value.`;
  if (scores.coverage[0] == null) return "No forecast could be scored yet.";
  return horizon > 1 ? `${say(first, 1)} ${say(last, horizon)}` : say(first, 1);
}

function drawForecast(site) {
  const real = (row) => row.map((value) => (value == null ? null : site.base + value * site.unit));
  const [actual, ...bands] = site.tail.map(real), [mean, lower, upper] = bands.slice(+$("ahead").value);
  const xs = actual.map((_, index) => index), now = xs.length - 1;
  const [coming, least, most] = site.latest.map((row) => [actual[now], ...real(row)]);
  const future = coming.map((_, step) => now + step), total = now + horizon;
  const count = Math.max(2, Math.floor($("forecast").clientWidth / 210));
  const marks = new Set(Array.from({ length: count }, (_, index) => Math.round((total * (index + 0.5)) / count)));
  plot("forecast", {
    height: 320,
    xTicks: [...marks].map((x) => [x, data.times[site.first + x].replace("T", " ").replace(/(\d\d:\d\d):00(?=$|[+-])/, "$1")]),
    series: [
      { name: `${percent(level)} band`, colour: BAND, xs, lower, upper },
      { colour: "#f7e3c3", xs: future, lower: least, upper: most },
      { name: "actual", colour: INK, xs, ys: actual, weight: 1.2 },
      { name: "forecast", colour: OURS, xs, ys: mean },
      { name: "what comes next", colour: AMBER, xs: future, ys: coming, weight: 2.2 },
    ],
  });
}

function drawScores(site) {
  const xs = data.steps, every = Math.ceil(xs.length / 12);
  const xTicks = xs.filter((_, index) => index % every === 0).map((x) => [x, x]);
  const flat = (name, value, over = horizon > 1 ? xs : [0.5, 1.5]) => ({ name, colour: GREY, dash: "5 4", xs: over, ys: over.map(() => value) });
  const pair = (over, own, all) => [
    ...(data.count > 1 ? [{ name: "all sites", colour: INK, xs: over, ys: all, weight: 1 }] : []),
    { name: site.name, colour: OURS, xs: over, ys: own, weight: 2.4 },
  ];
  const both = (name) => pair(xs, site.scores[name], data.overall[name]);
  const seasonal = { name: "seasonal naive", colour: AMBER, xs, ys: site.scores.seasonal_naive_relative_rmse };
  const baselines = [flat("last value", 1), ...(data.options.seasons.length ? [seasonal] : [])];
  plot("errors", { xTicks, include: [0], series: [...baselines, ...both("relative_rmse")] });
  plot("coverage", { xTicks, yLabel: percent, include: [level - 0.1, 0.99], series: [flat("stated level", level), ...both("coverage")] });

  // Point i covers the rows from 2^(i/2) on; the first few hold too few rows to mean anything.
  const end = Math.max(data.curve.findLastIndex((value) => value != null) + 1, 2), start = Math.min(8, end - 2);
  const points = data.curve.map((_, index) => index).slice(start, end);
  plot("curve", {
    include: [0],
    xTicks: points.filter((x) => x % (points.length > 20 ? 4 : 2) === 0).map((x) => [x, (2 ** (x / 2)).toLocaleString("en")]),
    series: [flat("last value", 1, points), ...pair(points, site.curve.slice(start, end), data.curve.slice(start, end))],
  });
}

function drawGraph(chosen) {
  const legend = [{ name: "better than alone", colour: GOOD }, { name: "about the same", colour: GREY }, { name: "worse", colour: BAD }];
  const height = 230, [svg, width] = canvas("graph", height, legend), few = data.sites.length <= 16;
  const stretch = (axis, from, to) => {
    const values = data.sites.map((site) => site.place[axis]), low = Math.min(...values), span = Math.max(...values) - low;
    return (site) => from + (to - from) * (span > 0.01 ? (site.place[axis] - low) / span : 0.5);
  };
  const [X, Y] = few ? [stretch(0, 0.3 * width, 0.7 * width), stretch(1, 18, height - 18)] : [stretch(0, 10, width - 10), stretch(1, 10, height - 10)];
  for (const [a, b] of data.edges.map((edge) => edge.map((number) => data.sites[number]))) {
    add(svg, "line", { x1: X(a), y1: Y(a), x2: X(b), y2: Y(b), stroke: "#d5dae1", "stroke-width": few ? 1.5 : 0.6 });
  }
  data.sites.forEach((site, number) => {
    const ratio = site.scores.relative_to_alone[0], right = X(site) >= width / 2;
    const fill = ratio == null || Math.abs(ratio - 1) < 0.002 ? GREY : ratio < 1 ? GOOD : BAD;
    const node = add(svg, "circle", { class: "node", cx: X(site), cy: Y(site), r: few ? 8 : 3.5, fill, stroke: site === chosen ? INK : "none", "stroke-width": 2.5 });
    add(node, "title", {}, `${site.name} ${signed(ratio)}`);
    node.onclick = () => choose(number);
    if (few) add(svg, "text", { x: X(site) + (right ? 14 : -14), y: Y(site) + 4, "text-anchor": right ? "start" : "end" }, `${site.name.slice(0, 14)} ${ratio == null ? "" : signed(ratio)}`);
  });
}

function drawTable(chosen) {
  const at = $("step").selectedIndex, table = $("table");
  const columns = [
    ["RMSE", "rmse", plain], ["Last value", "last_value_rmse", plain], ["Seasonal naive", "seasonal_naive_rmse", plain],
    ["Against last value", "relative_rmse", signed], ["Against alone", "relative_to_alone", signed], ["Coverage", "coverage", (share) => percent(share, 1)],
  ];
  table.replaceChildren();
  const head = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  for (const name of ["Site", ...columns.map(([name]) => name)]) add(head, "th", {}, name);
  data.sites.forEach((site, number) => {
    const row = add(body, "tr", { class: site === chosen ? "chosen" : "" });
    row.onclick = () => choose(number);
    add(row, "td", {}, site.name);
    for (const [, key, format] of columns) {
      const value = site.scores[key][at];
      add(row, "td", { class: key === "relative_rmse" && value > NO_SKILL ? "poor" : "" }, format(value));
    }
  });
}

function choose(number) {
  $("site").selectedIndex = number;
  draw();
}

function draw() {
  const site = data.sites[$("site").selectedIndex];
  $("site-verdict").textContent = `${site.name}: ${verdict(site.scores)}`;
  for (const part of [drawForecast, drawScores, drawGraph, drawTable]) part(site);
}

function start() {
  const { overall, options, count } = data, shared = overall.relative_to_alone[0];
  $("title").textContent = `${data.target} at ${count.toLocaleString("en")} site${count > 1 ? "s" : ""}`;
  $("settings").textContent = [data.calendar, `horizon ${horizon}`, `seasons ${options.seasons.join(", ") || "none"}`, `trainer ${options.trainer}`, `graph ${options.graph}`].join(" · ");
  $("verdict").textContent = verdict(overall);
  $("verdict").className = overall.relative_rmse[0] > NO_SKILL ? "poor" : "";
  $("sharing").textContent = shared == null ? "There is nothing to compare: no site has both a neighbour and a twin alone." : "Each site's RMSE one step ahead, against a twin that shares nothing.";
  $("more").textContent = count > data.sites.length ? `These are the first ${data.sites.length} sites; metrics.json has them all.` : "";
  const tiles = [
    [signed(overall.relative_rmse[0]), `error against the last value, ${ahead(1)}`],
    horizon > 1 && [signed(overall.relative_rmse.at(-1)), `error against the last value, ${ahead(horizon)}`],
    [percent(overall.coverage[0], 1), `of values inside the ${percent(level)} band, ${ahead(1)}`],
    shared != null && [signed(shared), "error against each site alone, from sharing"],
  ];
  for (const [figure, meaning] of tiles.filter(Boolean)) {
    const tile = add($("tiles"), "div", { class: "tile" });
    add(tile, "b", {}, figure);
    add(tile, "span", { class: "quiet" }, meaning);
  }
  for (const site of data.sites) add($("site"), "option", {}, site.name);
  for (const step of data.steps) add($("step"), "option", {}, step);
  add($("ahead"), "option", { value: 0 }, ahead(1));
  if (horizon > 1) add($("ahead"), "option", { value: 3 }, ahead(horizon));
  $("site").onchange = $("ahead").onchange = $("step").onchange = window.onresize = draw;
  draw();
}

start();
