// How far to trust a site's forecast: its past errors, how often its range held, and how it learnt.
const FIRST_POINT = 6; // of the learning curve; those before hold too few readings to mean anything
const ownName = (site) => (site.total ? "The total" : run.count > 1 ? "This site" : "The forecast");
const errorsChart = new Chart("errors", "Chart of the error by how far ahead");
const coverageChart = new Chart("coverage", "Chart of the readings in range by how far ahead");
const curveChart = new Chart("curve", "Chart of the error by the number of readings learnt from");
const stepsTable = new Table("steps", "Accuracy by how far ahead");

// An axis that holds 100% and `ratios`, and as much of `others` as will not flatten them.
function ratioAxis(ratios, others) {
  const top = Math.max(1, ...present(ratios));
  return { range: [0, 1.08 * clamp(Math.max(0, ...present(others)), top, 1.6 * top)] };
}

// Each of `series` is [name, shares, colour], and is compared with a level `mark`.
function drawShares(chart, { x, labels, series, mark, xaxis, yaxis, places, cursor }) {
  series = present(series);
  chart.draw({
    traces: [
      line(
        x,
        x.map(() => mark.value),
        GREY,
        { width: 1.2, dash: "dash", dots: false },
      ),
      ...series
        .map(([, shares, colour], index) =>
          line(x, shares, colour, { width: index ? 1.4 : 2.6, dots: !index && x.length <= 16 }),
        )
        .reverse(),
    ],
    layout: { xaxis, yaxis: { tickformat: ",.0%", ...yaxis } },
    key: [...series.map(([name, , colour]) => [name, colour]), [mark.name, GREY]],
    x,
    say: (index) => [
      reading("", labels[index]),
      ...series.map(([name, shares]) => reading(name, percent(shares[index], places))),
    ],
    cursor,
  });
}

function showTrust({ chart, places }) {
  const {
    mae,
    relative_rmse: ratios,
    coverage,
    recent_relative_rmse: recent,
    recent_coverage: recentCoverage,
  } = chart.scores;
  const far = run.horizon > 1 && mae.at(-1) != null;
  const { weakest } = chart;
  const lowest =
    weakest.ahead !== firstAhead && `At its lowest, ${weakest.ahead} ahead, it is ${percent(weakest.coverage, 1)}.`;
  const miss = sentences(
    `The average gap between forecast and reading.`,
    far && `${lastAhead} ahead it is ${magnitude(mae.at(-1), places)}.`,
  );
  const gain = sentences(
    "Compared with repeating the last reading.",
    far && `${lastAhead} ahead it is ${compared(ratios.at(-1))}.`,
  );
  const lately = sentences(
    "Over the latest readings alone.",
    recentCoverage?.[0] != null && `Of those, ${percent(recentCoverage[0])} were in range.`,
  );
  fill(
    "trust",
    tile(`Typical miss, ${firstAhead} ahead`, magnitude(mae[0], places), miss),
    ratios[0] != null && tile(`Error, ${firstAhead} ahead`, compared(ratios[0]), gain, noSkill(ratios[0])),
    recent?.[0] != null && tile(`Recent error, ${firstAhead} ahead`, compared(recent[0]), lately, noSkill(recent[0])),
    tile(
      `Readings in range, ${firstAhead} ahead`,
      percent(coverage[0], 1),
      sentences(`The aim is ${exactPercent(run.level)}.`, lowest),
      tooNarrow(coverage[0]),
    ),
  );
}

function showSteps({ chart: { scores }, places }) {
  const column = (title, values, format, more) =>
    values != null && { title, value: (index) => values[index], format: (value) => format(value), ...more };
  const amount = (value) => magnitude(value, places);
  const share = (value) => percent(value, 1);
  stepsTable.draw(
    [
      { title: "How far ahead", value: (index) => index, format: (index) => run.ahead[index] },
      column("Forecasts checked", scores.count, number),
      column("Typical miss", scores.mae, amount),
      column("RMSE", scores.rmse, amount),
      column("Recent RMSE", scores.recent_rmse, amount),
      column("Error", scores.relative_rmse, compared, { poor: noSkill }),
      column("Recent error", scores.recent_relative_rmse, compared, { poor: noSkill }),
      column("In range", scores.coverage, share, { poor: tooNarrow }),
      column("Recently in range", scores.recent_coverage, share, { poor: tooNarrow }),
    ],
    run.steps.map((_, index) => index),
  );
}

function showAccuracy(site) {
  const { scores, scored, count, suspect, skipped, weakest } = site.chart;
  const leftOut =
    skipped > 0 && `The first ${counted(skipped, "step")} served only for learning: --score-from left ${skipped > 1 ? "them" : "it"} out.`;
  if (!reveal("accuracy", weakest)) {
    const cause = run.skipped ? "--score-from left out the earlier ones" : "that needs more readings";
    return fill("site-verdict", leftOut ? `No forecast has been checked yet. ${leftOut}` : `No forecast has been checked yet: ${cause}.`);
  }
  const period = scored ? `, from ${scored[0]} to ${scored[1]}` : "";
  const useless = [scores.relative_rmse[0], scores.relative_rmse.at(-1)].some(noSkill) && skill(scores.relative_rmse);
  fill(
    "site-verdict",
    sentences(
      `Checked against ${counted(count, "reading")}${period}. Each forecast was made before its reading was seen.`,
      leftOut,
      suspect > 0 && `${counted(suspect, "suspect reading")} ${suspect > 1 ? "were" : "was"} left out.`,
      site.total && "Where a site has no usable reading, the chart and the scores take what was likely in its place.",
      useless,
    ),
  );
  showTrust(site);
  showSteps(site);
  if (!reveal("by-step", run.horizon > 1)) return;

  const marked = [...new Set([0, (run.steps.length - 1) >> 1, run.steps.length - 1])];
  const margin = 0.14 * (run.horizon - 1); // for the labels at the ends
  const xaxis = {
    range: [1 - margin, run.horizon + margin],
    tickvals: marked.map((index) => run.steps[index]),
    ticktext: marked.map((index) => run.ahead[index].replace(/ (?=\d)/, "<br>")),
  };
  const shared = {
    x: run.steps,
    labels: run.ahead.map((ahead) => `${ahead} ahead`),
    xaxis,
    cursor: run.steps.length - 1,
  };
  const both = (name) => [[ownName(site), scores[name], BLUE], run.count > 1 && ["All sites", overall[name], INK]];
  const seasonal = scores.seasonal_naive_relative_rmse;
  drawShares(errorsChart, {
    ...shared,
    series: [
      ...both("relative_rmse"),
      run.seasons.length > 0 && seasonal != null && [`Repeating the last ${spanOf(run.seasons[0])}`, seasonal, AMBER],
    ],
    mark: { name: "Last reading", value: 1 },
    yaxis: ratioAxis([...scores.relative_rmse, ...overall.relative_rmse], seasonal ?? []),
  });
  const floor = Math.min(run.level - 0.1, ...present([...scores.coverage, ...overall.coverage])) - 0.02;
  drawShares(coverageChart, {
    ...shared,
    series: both("coverage"),
    mark: { name: "The aim", value: run.level },
    yaxis: { range: [floor, 1.005] },
    places: 1,
  });
}

// Point i of a curve covers the readings from number 2^(i/2) on.
const curvePoints = ({ curve }) =>
  (curve ?? []).flatMap((value, point) => (point >= FIRST_POINT && value != null ? [point] : []));

function showLearning(site) {
  const { chart } = site;
  const points = curvePoints(chart);
  if (points.length < 2) return;
  const counts = points.map((point) => Math.ceil(2 ** (point / 2)));
  const at = (curve) => points.map((point) => curve[point]);
  fill(
    "curve-meaning",
    `The error ${firstAhead} ahead, as the readings came in. 100% is the error of repeating the last reading, and lower is better.`,
  );
  drawShares(curveChart, {
    x: counts,
    labels: counts.map((count) => `After ${counted(count, "reading")}`),
    series: [[ownName(site), at(chart.curve), BLUE], run.count > 1 && ["All sites", at(overall.curve), INK]],
    mark: { name: "Last reading", value: 1 },
    xaxis: {
      type: "log",
      tickvals: [10, 30, 100, 300, 1e3, 1e4, 1e5, 1e6],
      tickformat: ",d",
      title: { text: "Readings learnt from", font: { size: 12 } },
    },
    yaxis: ratioAxis([chart.curve[points.at(-1)]], [...at(chart.curve), ...at(overall.curve)]),
    cursor: points.length - 1,
  });
}
