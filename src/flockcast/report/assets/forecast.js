// What comes next at one site: the chart, its highlights, and the table of numbers.
const STATES = {
  open: { title: "Open episode", colour: "rgba(192, 52, 29, 0.2)" },
  warning: { title: "Warning", colour: "rgba(201, 132, 22, 0.3)" },
  lapsed: { title: "Warning out of date", colour: "rgba(135, 146, 162, 0.22)" },
  ended: { title: "Ended episode", colour: "rgba(135, 146, 162, 0.22)" },
};
const lasts = (state) => state === "open" || state === "warning";
const AROUND = 36; // steps that are shown on each side of an incident
const FANS = 4; // pairs of quantiles that are shaded

const timeAxis = () =>
  run.dated ? { type: "date", nticks: innerWidth < 600 ? 4 : 9 } : { type: "linear", exponentformat: "none" };

// Its outline keeps an episode of one reading in sight.
function episodeShape({ from, to, state }, x) {
  const { colour } = STATES[state];
  const place = { x0: x[from], x1: x[to], yref: "paper", y0: 0, y1: 1 };
  return { type: "rect", layer: "below", ...place, fillcolor: colour, line: { color: colour, width: from < to ? 0 : 5 } };
}

class ForecastChart extends Chart {
  show(site, made, times, at) {
    const { stretch, isLatest, now, end, x, labels, comingX } = times;
    const [earlier, pastX] = [stretch[made], x.slice(0, now + 1)];
    const coming = isLatest ? site.chart.coming : { forecast: [], lower: [], upper: [] };
    const isShown = this.times?.stretch === stretch;
    Object.assign(this, { site, times, quantiles: isLatest ? site.chart.quantiles : [] });
    this.band = Object.fromEntries(Object.keys(earlier).map((name) => [name, [...earlier[name], ...coming[name]]]));
    const glitches = new Set(stretch.marks.filter(([, kind]) => kind === "glitch").map(([index]) => index));
    this.trusted = stretch.actual.map((value, index) => (glitches.has(index) ? null : value));
    this.marked = stretch.marks.map(([index]) => index).filter((index) => stretch.actual[index] != null);
    this.presets = {
      coming: [now, end],
      recent: [Math.max(0, now - Math.max(2 * run.horizon, 10)), end],
      all: [0, end],
    };

    const wanted = labels.slice(0, end + 1).indexOf(at);
    const cursor = wanted >= 0 ? wanted : isShown ? this.cursor : now + 1;
    if (!isShown) this.view = this.presets.recent;
    this.view = wanted >= 0 ? this.viewOfIncident(wanted) : this.viewAround(cursor);

    const fan = this.quantiles.slice(0, Math.min(FANS, this.quantiles.length >> 1));
    const { forecast, lower, upper } = coming;
    const shade = (low, high, opacity) =>
      run.horizon > 1
        ? band(comingX, low, high, blue(opacity))
        : line([...comingX, ...comingX], [...low, ...high], blue(opacity + 0.1), { width: 14, dots: false });
    const future = { x0: x[now], x1: x[end + 1], yref: "paper", y0: 0, y1: 1 };
    const limits = this.limits();
    this.draw({
      traces: [
        band(pastX, earlier.lower, earlier.upper, blue(0.08)),
        shade(lower, upper, 0.17),
        ...fan.map(([, values], index) => shade(values, this.quantiles.at(-1 - index)[1], 0.13)),
        line(pastX, earlier.forecast, PALE, { width: 1.5, dots: false }),
        line(pastX, this.trusted, INK, { width: 1.6 }),
        line(comingX, forecast, BLUE, { width: 2.8 }),
        {
          x: this.marked.map((index) => x[index]),
          y: this.markHeights(limits),
          mode: "markers",
          marker: { color: RED, symbol: "diamond", size: 10 },
        },
      ],
      layout: {
        height: innerWidth < 600 ? 260 : 320,
        dragmode: touch ? false : "zoom", // a finger must still scroll the page
        margin: { l: 8, r: 12, t: 10, b: 44 }, // fixed below, or each axis's labels may move the other's without end
        xaxis: { ...timeAxis(), automargin: false, fixedrange: touch, range: this.span() },
        yaxis: { range: limits },
        shapes: present([
          isLatest && { type: "rect", layer: "below", ...future, fillcolor: blue(0.04), line: { width: 0 } },
          ...stretch.episodes.map((episode) => episodeShape(episode, x)),
        ]),
      },
      key: [
        ["Reading", INK],
        isLatest && ["Forecast", BLUE],
        [RANGE, blue(0.2), "box"],
        fan.length > 0 && ["Darker is likelier", blue(0.42), "box"],
        ["Past forecast", PALE],
        this.marked.length > 0 && ["Alert", RED, "mark"],
        ...Object.entries(STATES).map(
          ([state, { title, colour }]) => stretch.episodes.some((one) => one.state === state) && [title, colour, "box"],
        ),
      ],
      x: x.slice(0, end + 1),
      say: (index) => this.describe(index),
      cursor,
    });
    this.sayView();
  }

  describe(index) {
    const [{ places }, { actual, marks, episodes }] = [this.site, this.times.stretch];
    const { forecast, lower, upper } = this.band;
    return [
      reading("", this.times.labels[index]),
      (index <= this.times.now || this.site.silent != null) &&
        reading("Reading", actual[index] == null ? "none" : number(actual[index], places)),
      forecast[index] != null && reading("Forecast", number(forecast[index], places)),
      lower[index] != null && reading(RANGE, range(lower[index], upper[index], places)),
      ...marks.filter(([at]) => at === index).map(([, kind]) => reading("", data.alerts.kinds[kind][0], true)),
      ...episodes
        .filter(({ from, to }) => from <= index && index <= to)
        .map(({ state, text }) => reading("", `${STATES[state].title}: ${text}`, lasts(state))),
    ];
  }

  listen() {
    super.listen();
    this.plot.on("plotly_relayout", ({ "xaxis.range[0]": from, "xaxis.range[1]": to }) => {
      if (from == null) return; // not a drag
      this.setView([this.x.findLastIndex((x) => x <= from), this.x.findLastIndex((x) => x <= to) + 1]);
    });
  }

  keys() {
    return { ...super.keys(), "+": () => this.zoom(0.5), "=": () => this.zoom(0.5), "-": () => this.zoom(2) };
  }

  point(index) {
    super.point(index);
    const view = this.viewAround(this.cursor);
    if (view !== this.view) this.setView(view);
  }

  // The view as it is if it holds `index`, and otherwise moved to centre on it.
  viewAround(index) {
    const [from, to] = this.view;
    return from <= index && index <= to ? this.view : this.fitted(index - ((to - from) >> 1), to - from);
  }

  // What led up to `index` and what followed, from before the last reading, which a silence may have left far behind.
  viewOfIncident(index) {
    const lastRead = this.times.stretch.actual.findLastIndex((value, at) => value != null && at <= index);
    return [Math.max(0, lastRead - AROUND), Math.min(this.times.end, index + AROUND)];
  }

  fitted(from, width) {
    width = clamp(Math.round(width), Math.min(2, this.times.end), this.times.end);
    from = clamp(Math.round(from), 0, this.times.end - width);
    return [from, from + width];
  }

  zoom(factor) {
    const [from, to] = this.view;
    this.setView(this.fitted(this.cursor - (this.cursor - from) * factor, (to - from) * factor));
  }

  pan(share) {
    const [from, to] = this.view;
    this.setView(this.fitted(from + (to - from) * share, to - from));
  }

  setView([from, to]) {
    this.view = [Math.max(from, 0), Math.min(to, this.times.end)];
    const limits = this.limits();
    const marks = this.plot.data.length - 2; // the last trace but the probe
    Plotly.update(this.plot, { y: [this.markHeights(limits)] }, { "xaxis.range": this.span(), "yaxis.range": limits }, [
      marks,
    ]);
    super.point(clamp(this.cursor, ...this.view));
    this.sayView();
  }

  span() {
    const [from, to] = this.view;
    return [this.times.x[from], this.times.x[to === this.times.end && this.times.isLatest ? to + 1 : to]];
  }

  // The height fits what is in view. A suspect reading would flatten the rest, so it is marked at the edge instead.
  limits() {
    const [from, to] = this.view;
    const fans = this.quantiles.map(([, values]) => values.slice(0, Math.max(to - this.times.now, 0)));
    const inView = [this.trusted, ...Object.values(this.band)].map((values) => values.slice(from, to + 1));
    const values = present([...inView, fans[0] ?? [], fans.at(-1) ?? []].flat());
    if (!values.length) return [0, 1];
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const margin = (high - low || Math.abs(high) || 1) * 0.07;
    return [low - margin, high + margin];
  }

  markHeights([low, high]) {
    const inset = (high - low) * 0.025;
    return this.marked.map((index) => clamp(this.times.stretch.actual[index], low + inset, high - inset));
  }

  sayView() {
    const [from, to] = this.view;
    fill("drawn", `Showing ${this.times.labels[from]} to ${this.times.labels[to]}.`);
    for (const [name, view] of Object.entries(this.presets))
      $(`show-${name}`).ariaPressed = view[0] === from && view[1] === to;
  }
}

const forecastChart = new ForecastChart("forecast", "Chart of the readings and the forecast");
const numbersTable = new Table("numbers", "The forecast in numbers");

function startForecast() {
  for (const name of ["coming", "recent", "all"])
    $(`show-${name}`).onclick = () => forecastChart.setView(forecastChart.presets[name]);
  $("zoom-in").onclick = () => forecastChart.zoom(0.5);
  $("zoom-out").onclick = () => forecastChart.zoom(2);
  $("earlier").onclick = () => forecastChart.pan(-0.5);
  $("later").onclick = () => forecastChart.pan(0.5);
  fill("hint", touch ? "Tap the chart to read a value." : "Point or use the arrow keys to read a value; drag to zoom.");
}

function leftOut({ count, sites }) {
  const named = sites.map(([name, last]) => `${name} (last read ${last})`).join("; ");
  const more = count > sites.length ? `; and ${number(count - sites.length)} more` : "";
  return `It leaves out ${counted(count, "site")} that went silent: ${named}${more}.`;
}

// What a reader must know before acting on the site's forecast, if anything.
function caution(site) {
  const { comingLabels } = timesOf(site);
  const unplanned = ([name, steps]) =>
    `“${name}” has no ${steps ? `values after ${comingLabels[steps - 1]}` : "future values"}` +
    `${site.total ? " at some of its sites" : ""}, so the forecast takes it to stay as it was.`;
  return sentences(
    site.silent != null && `This site has been silent since ${site.silent}, so its forecast is out of date.`,
    ...site.chart.unplanned.map(unplanned),
  );
}

function showOrigin(site) {
  const { chart } = site;
  const { now, labels } = timesOf(site);
  const isBehind = labels[now] !== run.newest && !chart.new && site.silent == null;
  fill(
    "origin",
    sentences(
      site.total && (site.groups ? `The sum of the sites whose ${groupsOf(site)}.` : "The sum of all sites."),
      chart.new
        ? `The next ${spanOf(lastAhead)}. The site has no reading yet, so this is what its group would expect.`
        : `The next ${spanOf(lastAhead)}, from the readings up to ${labels[now]}.`,
    ),
    isBehind && element("span", { class: "poor" }, " Other sites have newer readings."),
    chart.left_out && element("span", { class: "poor" }, ` ${leftOut(chart.left_out)}`),
  );
}

// `times` are those of the stretch to draw, which for an old incident is not the latest.
function showForecast(site, made, times, at) {
  const { chart, places } = site;
  const { comingLabels } = timesOf(site);
  const { forecast, lower, upper } = chart.coming;
  fill("next-title", !times.isLatest ? "Earlier readings" : site.silent != null ? "The last forecast" : "What comes next");
  if (times.isLatest) showOrigin(site);
  else fill("origin", `Around ${at}. `, element("a", { href: addressWith({}) }, "Back to the latest forecast"));
  if (reveal("caution", times.isLatest && caution(site))) fill("caution", caution(site));
  reveal("highlights", times.isLatest);
  reveal("presets", times.isLatest);

  const highlight = (title, step) => tile(title, number(forecast[step], places), comingLabels[step]);
  const known = present(forecast);
  const extremes = [
    highlight("Highest", forecast.indexOf(Math.max(...known))),
    highlight("Lowest", forecast.indexOf(Math.min(...known))),
  ];
  const onlyRange = tile(RANGE, range(lower[0], upper[0], places), "Where the reading should fall");
  fill("highlights", highlight("Next", 0), ...(run.horizon > 1 && known.length ? extremes : [onlyRange]));
  forecastChart.show(site, made, times, at);

  const column = (title, values, hint) => ({
    title,
    hint,
    value: (step) => values[step],
    format: (value) => number(value, places),
  });
  $("numbers").classList.toggle("wrapped", chart.quantiles.length > 0);
  numbersTable.draw(
    [
      { title: "Time", kind: "time", value: (step) => step, format: (step) => timeText(comingLabels[step]) },
      column("Forecast", forecast),
      column("Low", lower),
      column("High", upper),
      ...chart.quantiles.map(([level, values]) => column(exactPercent(level), values)),
    ],
    forecast.map((_, step) => step),
  );
  const level = chart.quantiles.length > 0 && exactPercent(chart.quantiles[0][0]);
  const meaning = `Low to High is the ${RANGE}: the reading should fall inside it ${exactPercent(run.level)} of the time.`;
  fill(
    "range-meaning",
    sentences(meaning, level && `The reading has a ${level} chance of being below the column “${level}”, and so on.`),
  );
}
