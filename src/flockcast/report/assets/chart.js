// Plotly charts whose values can be read by mouse, touch and keyboard alike. Plotly reads tags in its text, so legends
// and read-outs are ordinary elements beside the chart.
const [BLUE, PALE, INK, GREY, AMBER, GREEN, RED] = [
  "#1560bd",
  "#7fa9de",
  "#1c2430",
  "#8792a2",
  "#c98416",
  "#14805e",
  "#c0341d",
];
const blue = (opacity) => `rgba(21, 96, 189, ${opacity})`;
const touch = matchMedia("(pointer: coarse)").matches;
const CONFIG = {
  displayModeBar: false,
  locale: "day-first",
  typesetMath: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};
Plotly.register({
  moduleType: "locale",
  name: "day-first",
  dictionary: {},
  format: { dayMonth: "%-d %b", dayMonthYear: "%a %-d %b" },
});
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function line(x, y, color, { width = 2, dash, dots = x.length <= 16 } = {}) {
  // A value with no neighbour would be a line of no length.
  const size = y.map((_, index) => (dots || (y[index - 1] == null && y[index + 1] == null) ? width + 3 : 0));
  const marker = { color, size, opacity: 1, line: { width: 0 } };
  return {
    x,
    y,
    mode: size.some((one, index) => one && y[index] != null) ? "lines+markers" : "lines",
    line: { color, width, dash },
    marker,
  };
}

// One closed shape for each unbroken stretch, since Plotly would fill across a gap.
function band(x, lower, upper, fillcolor) {
  const stretches = [[]];
  x.forEach((_, index) =>
    lower[index] == null || upper[index] == null ? stretches.push([]) : stretches.at(-1).push(index),
  );
  const outline = (top, bottom) =>
    stretches
      .filter((part) => part.length)
      .flatMap((part) => [...part.map((i) => top[i]), ...part.map((i) => bottom[i]).reverse(), null]);
  return { x: outline(x, x), y: outline(upper, lower), mode: "lines", line: { width: 0 }, fill: "toself", fillcolor };
}

const swatch = (colour, kind = "box") => element("i", { class: `swatch ${kind}`, style: `background:${colour}` });
const legend = (entries) =>
  present(entries).map(([name, colour, kind = "line"]) => element("span", {}, swatch(colour, kind), name));
const reading = (name, value, poor = false) =>
  element("span", { class: poor && "poor" }, name && `${name} `, element("b", {}, value));

function layoutOf({ xaxis, yaxis, ...rest }) {
  const axis = { fixedrange: true, automargin: true, zeroline: false, gridcolor: "#edf0f4" };
  return {
    height: 220,
    margin: { l: 8, r: 12, t: 10, b: 28 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#586374" },
    showlegend: false,
    hovermode: "x",
    hoverdistance: -1,
    dragmode: false,
    xaxis: {
      ...axis,
      showgrid: false,
      showline: true,
      linecolor: "#c5cdd8",
      ticks: "outside",
      tickcolor: "#c5cdd8",
      tickangle: 0,
      ...xaxis,
    },
    yaxis: {
      ...axis,
      automargin: "left", // room above for the top label would change the labels, and so on without end
      separatethousands: true,
      exponentformat: "SI",
      minexponent: 6,
      ticklabelstandoff: 6,
      ...yaxis,
    },
    ...rest,
  };
}

// A chart follows its box, which also changes when a section beside it comes or goes.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.clientWidth && target.clientWidth !== target.layout.width)
      Plotly.relayout(target, { width: target.clientWidth });
  }
});

function plot(box, traces, layout) {
  Plotly.react(box, traces, layoutOf({ ...layout, width: box.clientWidth }), CONFIG);
  widths.observe(box);
}

class Chart {
  constructor(id, label) {
    this.legend = element("div", { class: "legend" });
    this.plot = element("div", {
      class: "plot",
      tabindex: 0,
      role: "application",
      "aria-label": `${label}. The arrow keys read its values.`,
    });
    this.readout = element("div", { class: "readout", "aria-live": "polite" });
    this.plot.onkeydown = (event) => {
      const action = !event.ctrlKey && !event.altKey && !event.metaKey && this.keys()[event.key];
      if (!action) return;
      event.preventDefault();
      action();
    };
    fill(id, this.legend, this.plot, this.readout);
  }

  // `x` holds the places that can be read, `say` gives the read-out for an index of it, and `cursor` is the first.
  draw({ traces, layout, key, x, say, cursor }) {
    const fresh = !this.plot.data;
    Object.assign(this, { x, say, cursor, shapes: layout.shapes ?? [] });
    // An unseen trace on an axis of its own takes the pointer, so that gaps can be read too.
    const probe = { x, y: x.map(() => 0), yaxis: "y2", mode: "lines", line: { width: 0 }, hoverinfo: "none" };
    const yaxis2 = { overlaying: "y", visible: false, fixedrange: true };
    const silent = present(traces).map((trace) => ({ ...trace, hoverinfo: "skip" }));
    plot(this.plot, [...silent, probe], { ...layout, yaxis2, shapes: this.shapesWithCursor() });
    this.legend.replaceChildren(...legend(key));
    this.readout.replaceChildren(...present(say(cursor)));
    if (fresh) this.listen();
  }

  listen() {
    for (const name of ["plotly_hover", "plotly_click"])
      this.plot.on(name, ({ points }) => this.point(points[0].pointIndex));
  }

  keys() {
    const move = (by) => () => this.point(this.cursor + by);
    return {
      ArrowLeft: move(-1),
      ArrowRight: move(1),
      PageUp: move(-10),
      PageDown: move(10),
      Home: move(-Infinity),
      End: move(Infinity),
    };
  }

  point(index) {
    index = clamp(index, 0, this.x.length - 1);
    if (index === this.cursor) return;
    this.cursor = index;
    this.readout.replaceChildren(...present(this.say(index)));
    const shape = `shapes[${this.shapes.length}]`;
    Plotly.relayout(this.plot, { [`${shape}.x0`]: this.x[index], [`${shape}.x1`]: this.x[index] });
  }

  shapesWithCursor() {
    const x = this.x[this.cursor];
    return [
      ...this.shapes,
      { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: GREY, width: 1, dash: "dot" } },
    ];
  }
}
