// Why the forecast is what it is: the parts that add up to it.
const BARS = 72; // steps that are drawn as bars; more are drawn as lines
const INPUT_COLOURS = [AMBER, GREEN, "#c2457e", "#1a9bb0", "#8a5a2b", "#6f8f1f"];
const OWN_PARTS = new Map([
  [
    "level",
    { title: "Level", colour: "transparent", meaning: "where the readings stand, apart from the ups and downs" },
  ],
  ["seasons", { title: "Seasons", colour: BLUE, meaning: "the pattern that repeats" }],
  ["holidays", { title: "Holidays", colour: "#7b52c7", meaning: "public holidays" }],
  ["rest", { title: "Rest", colour: "#aab3c0", meaning: "what the other parts do not explain" }],
]);
const reasonsChart = new Chart("reasons", "Chart of the parts of the forecast");

function showReasons(site) {
  const { chart, places } = site;
  if (!chart.parts.length) return;
  const { comingLabels } = timesOf(site);
  const steps = comingLabels.map((_, step) => step); // not times, which may repeat or skip with the clock
  let inputs = 0;
  const parts = chart.parts.map(([name, values]) => {
    const given = chart.unplanned.find(([column]) => name === column || name === `${column} (known)`)?.[1];
    const input = () => ({
      title: name,
      colour: INPUT_COLOURS[inputs++ % INPUT_COLOURS.length],
      meaning: given === 0 ? "taken to stay as it was" : given ? "from your data, as far as that goes" : "from your data",
    });
    return { name, values, size: Math.max(...values.map(Math.abs)), ...(OWN_PARTS.get(name) ?? input()) };
  });
  const moving = parts.filter(({ name }) => name !== "level"); // the level would dwarf them
  const [strongest] = moving.filter(({ name, size }) => name !== "rest" && size > 0).sort((a, b) => b.size - a.size);
  const mover =
    strongest && `The strongest is “${strongest.title}”, which moves it by up to ${number(strongest.size, places)}.`;
  fill("why-summary", sentences("The forecast starts from a level, and each part adds to it or takes away.", mover));

  const row = (value, ...title) => element("tr", {}, element("td", {}, ...title), element("td", {}, value));
  const partRow = ({ name, title, colour, meaning, values }, step) =>
    row(
      (name === "level" ? number : signed)(values[step], places),
      swatch(colour),
      title,
      " ",
      element("small", {}, meaning),
    );
  const draw = ({ values, colour }) =>
    run.horizon > BARS ? line(steps, values, colour) : { type: "bar", x: steps, y: values, marker: { color: colour } };
  const tickvals = [...new Set([1, 3, 5].map((sixths) => Math.floor((run.horizon * sixths) / 6)))];
  const ticktext = tickvals.map((step) =>
    comingLabels[step].replace(/^(\w+ \d+ \w+) \d+(?:, (.*))?/, (_, day, clock) =>
      clock ? `${clock}<br>${day}` : day,
    ),
  );
  reasonsChart.draw({
    traces: moving.map(draw),
    layout: {
      height: 260,
      barmode: "relative",
      xaxis: { tickvals, ticktext },
      yaxis: { zeroline: true, zerolinecolor: GREY },
    },
    key: [],
    x: steps,
    say: (step) => [
      element(
        "table",
        {},
        ...parts.map((part) => partRow(part, step)),
        row(number(chart.coming.forecast[step], places), `Forecast for ${comingLabels[step]}`),
      ),
    ],
    cursor: Math.max(0, chart.coming.forecast.indexOf(Math.max(...present(chart.coming.forecast)))), // the peak
  });
}
