// The page of a regression. The sequence that is drawn lives in the address, after the "#".
const { places, overall } = data;
const RANGE = `${exactPercent(data.level)} range`;
const HEIGHT = 330;
const amount = (value) => number(value, places);
const error = (value) => magnitude(value, places + 1);
const nameOf = ({ site, sequence }) => (data.several ? `${site} / ${sequence}` : sequence);
const drawn = data.sequences.filter(({ chart }) => chart);
const courseChart = new Chart("course", "Chart of one sequence's predictions over time");
const sequencesTable = new Table("sequences", "Each sequence", 15);

function showCourse() {
  const wanted = new URLSearchParams(location.hash.slice(1)).get("sequence");
  const chosen = drawn.find((one) => nameOf(one) === wanted) ?? drawn[0];
  showSequences(chosen);
  if (!reveal("one", chosen)) return;
  $("sequence").value = nameOf(chosen);
  const { time, actual, prediction, lower, upper } = chosen.chart;
  const labelled = present(actual).length > 0;
  fill(
    "course-meaning",
    labelled
      ? `Each row was predicted before it was learnt${data.in_order ? "." : ", some early in the shuffle, when little was known."}`
      : "It has no label. Each row was predicted from the rows up to it, once all learning was done.",
  );
  courseChart.draw({
    traces: [band(time, lower, upper, blue(0.17)), line(time, actual, INK, { width: 1.6 }), line(time, prediction, BLUE)],
    layout: { height: HEIGHT, xaxis: { nticks: 6 } },
    key: [labelled && ["Truth", INK], ["Prediction", BLUE], [RANGE, blue(0.2), "box"]],
    x: time,
    say: (index) => [
      reading("", String(time[index])),
      actual[index] != null && reading("Truth", amount(actual[index])),
      reading("Prediction", amount(prediction[index])),
      reading(RANGE, range(lower[index], upper[index], places)),
    ],
    cursor: time.length - 1,
  });
}

function showScatter() {
  const { actual, shown } = data.points;
  fill(
    "scatter-meaning",
    sentences(
      `${number(actual.length)} of the examples. On the line, a prediction is right.`,
      data.window && data.honest && "Each is by a network that learnt none of its sequence.",
    ),
  );
  const ends = [actual[0], actual.at(-1)];
  const opacity = clamp(300 / actual.length, 0.15, 0.7);
  new Chart("scatter", "Chart of predictions against the truth").draw({
    traces: [
      { x: actual, y: shown, mode: "markers", marker: { color: blue(opacity), size: 5 } },
      line(ends, ends, INK, { width: 1.2, dash: "dash", dots: false }),
    ],
    layout: { height: HEIGHT, xaxis: { title: { text: "Truth" } }, yaxis: { title: { text: "Prediction" } } },
    key: [["An example", PALE, "box"]],
    x: actual,
    say: (index) => [reading("Truth", amount(actual[index])), reading("Prediction", amount(shown[index]))],
    cursor: actual.length >> 1,
  });
}

function showTrust() {
  const unseen = data.window && overall.unseen_rmse != null;
  const flatters = data.window && (data.in_order || !unseen);
  fill(
    "verdict",
    sentences(
      `Over the later half of the labelled examples, ${number(overall.count)} of them, each predicted before it was learnt.`,
      "An error is an RMSE, an average miss in which large misses weigh more.",
    ),
  );
  fill(
    "errors",
    unseen && tile("Error on unseen sequences", error(overall.unseen_rmse), "What to expect of a new sequence."),
    flatters && tile("Error while learning", error(overall.rmse), "Other windows of the sequence had been learnt."),
    !data.window && tile("Error", error(overall.rmse), "Each sequence was new to it."),
    tile("A linear model's", error(overall.linear_rmse), "On the last row, and the mean of the rows.", overall.linear_rmse < overall.rmse),
    tile("The mean's", error(overall.mean_rmse), "Always predicting the mean label so far.", overall.mean_rmse < overall.rmse),
    tile(`In the ${RANGE}`, percent(overall.coverage, 1), `The aim is ${exactPercent(data.level)}.`),
  );
  if (!reveal("sites", data.sites.length > 1)) return;
  const column = (title, name, format = error) => ({ title, value: (site) => site[name], format: (value) => format(value) });
  new Table("sites", "Each site", 15).draw(
    [
      { ...column("Site", "name", String), kind: "words" },
      column("Examples", "count", number),
      unseen && column("On unseen sequences", "unseen_rmse"),
      (flatters || !data.window) && column(data.window ? "While learning" : "Error", "rmse"),
      column("Linear model", "linear_rmse"),
      column("The mean", "mean_rmse"),
      column("In range", "coverage", (share) => percent(share, 1)),
    ],
    data.sites,
  );
}

function sequenceLink(name, one) {
  if (!one.chart) return element("span", {}, name);
  const onclick = () => $("one").scrollIntoView();
  return element("a", { href: `#${new URLSearchParams({ sequence: name })}`, onclick }, name);
}

function showSequences(chosen) {
  const wanted = $("find").value.trim().toLowerCase();
  const column = (title, name, format) => ({ title, value: (one) => one[name], format: (value) => format(value) });
  sequencesTable.draw(
    [
      { title: "Sequence", kind: "name", value: nameOf, format: sequenceLink },
      column("Time", "time", String),
      column("Prediction", "prediction", amount),
      { title: RANGE, value: (one) => one.lower, format: (lower, one) => range(lower, one.upper, places) },
      column("Truth", "actual", amount),
      { ...column("Error", "rmse", error), hint: "over its scored rows" },
    ],
    data.sequences.filter((one) => nameOf(one).toLowerCase().includes(wanted) && (one.actual == null || !$("running").checked)),
    (one) => one === chosen,
  );
}

fill("title", `Predictions of ${data.target}`);
document.title = $("title").textContent;
fill(
  "subtitle",
  present([
    counted(data.count, "sequence"),
    data.window ? `${counted(data.examples, "window")} of ${counted(data.window, "row")}` : "each is one example",
    data.asked > 0 && `${number(data.asked)} with no label`,
  ]).join(" · "),
);
fill(
  "more",
  sentences(
    "First come those with no label, from the least prediction up; then those predicted worst.",
    data.sequences.length < data.count && `The table lists ${number(data.sequences.length)}; predictions.csv has them all.`,
  ),
);
fill("sequence", ...drawn.map((one) => element("option", { value: nameOf(one) }, nameOf(one))));
$("sequence").onchange = () => (location.hash = new URLSearchParams({ sequence: $("sequence").value }));
reveal("only-running", data.asked > 0);
$("running").onchange = $("find").oninput = window.onhashchange = showCourse;
// A chart takes its width when it is drawn, so first settle which sections share the row.
reveal("truth", data.points.actual.length);
showCourse();
if (data.points.actual.length) showScatter();
if (reveal("trust", overall.count)) showTrust();
