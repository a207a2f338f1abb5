// What a plan rests on: sums over a lead time, the groups' totals, and the comparison with the forecast in use.
const sumsTable = new Table("sums", "Sums over the coming steps");
const groupsTable = new Table("groups", "Groups", 15);
const comparisonTable = new Table("compared", "The comparison, by site", 10);

const groupOf = ({ groups = [] }, column) => groups.find(([name]) => name === column)?.[1];
const groupsOf = ({ groups }) => groups.map(([column, value]) => `${column} is ${value}`).join(" and ");

function showSums(site) {
  const { chart, places } = site;
  if (!reveal("sums-section", chart.sums.length)) return;
  if (reveal("sums-caution", caution(site))) fill("sums-caution", caution(site));
  const column = (title, index) => ({
    title,
    value: ({ values }) => values[index],
    format: (value) => number(value, places),
  });
  const levels = chart.quantiles.map(([level]) => level);
  sumsTable.draw(
    [
      { title: "Over the next", value: ({ steps }) => steps, format: (_, { span }) => spanOf(span) },
      ...["Forecast", "Low", "High", ...levels.map(exactPercent)].map(column),
    ],
    chart.sums,
  );
  const highest = levels.at(-1) > 0.5 && exactPercent(levels.at(-1));
  fill(
    "sums-meaning",
    sentences(
      `Low to High is the ${RANGE} of the sum itself, not the sum of each step's range.`,
      highest && `The amount under “${highest}” is enough ${highest} of the time.`,
    ),
  );
}

// The longest sum that was asked for, as a column of a table of sites.
const sumColumn = () =>
  run.sum != null && {
    title: `Next ${spanOf(run.sum)}`,
    hint: "in sum",
    value: (site) => site.sum,
    format: (value, site) => number(value, site.places),
  };

function showGroups(chosen) {
  const totals = data.sites.filter((site) => site.total && site.groups).sort((a, b) => collator.compare(a.name, b.name));
  if (!reveal("all-groups", totals.length)) return;
  if (reveal("groups-more", totals.length < run.groups))
    fill("groups-more", `The table lists ${number(totals.length)} of the ${number(run.groups)} groups. latest.csv has them all.`);
  groupsTable.draw(
    [
      { title: "Group", kind: "name", value: (site) => site.name, format: (name) => siteLink(name) },
      { title: "Sites", value: (site) => site.members, format: (count) => number(count) },
      { title: "Next", hint: "forecast", value: (site) => site.next, format: (value, site) => number(value, site.places) },
      sumColumn(),
      { title: "Share", hint: `of the next ${spanOf(lastAhead)}`, value: (site) => site.share, format: (share) => percent(share, 1) },
      {
        title: "In range",
        hint: `the aim is ${exactPercent(run.level)}`,
        value: (site) => site.scores[COVERAGE][0],
        format: (share) => percent(share, 1),
        poor: tooNarrow,
      },
    ],
    totals,
    (site) => site === chosen,
  );
}

// Which forecast won, from a ratio of flockcast's error to the other's.
const winner = (ratio) => (ratio === 1 ? "Neither" : ratio < 1 ? "flockcast" : run.compare);

function comparisonFlag() {
  const ratio = data.comparison?.overall.mae_ratio;
  if (ratio == null) return null;
  return jump("comparison", `Against “${run.compare}”, the typical miss is ${compared(ratio, 1)}`, ratio > 1 ? "poor" : "");
}

function showComparison(chosen) {
  if (!reveal("comparison", data.comparison)) return;
  const { overall: all, won, lost, tied } = data.comparison;
  fill("compare-name", `“${run.compare}”`);
  const verdict = all.mae_ratio < 1 ? "flockcast won." : all.mae_ratio > 1 ? `“${run.compare}” won.` : "Neither won.";
  fill("comparison-verdict", `${verdict} Both were checked on the same ${counted(all.forecasts, "forecast")}.`);
  const both = (name) => `${magnitude(all[name], all.places)} against ${magnitude(all[`compare_${name}`], all.places)}`;
  fill(
    "comparison-tiles",
    tile("flockcast's typical miss", compared(all.mae_ratio, 1), both("mae"), all.mae_ratio > 1),
    tile("flockcast's RMSE", compared(all.rmse_ratio, 1), both("rmse"), all.rmse_ratio > 1),
    run.count > 1 &&
      tile(
        "Sites where flockcast won",
        `${number(won)} of ${number(won + lost + tied)}`,
        `By the typical miss. It lost at ${number(lost)}, and drew at ${number(tied)}.`,
        lost > won,
      ),
  );
  const rows = data.sites.filter((site) => site.compared).sort((a, b) => b.compared.mae_ratio - a.compared.mae_ratio);
  const [listed, sites] = [rows.filter((site) => !site.total).length, won + lost + tied];
  if (reveal("compared-more", listed < sites))
    fill("compared-more", `The table lists ${number(listed)} of the ${number(sites)} sites. metrics.json has them all.`);
  if (!reveal("compared", rows.length > 1)) return;
  const miss = (title, name) => ({
    title,
    hint: "typical miss",
    value: (site) => site.compared[name],
    format: (value, site) => magnitude(value, site.compared.places),
  });
  const ratio = (title, name) => ({
    title,
    hint: "flockcast's is",
    value: (site) => site.compared[name],
    format: (value) => compared(value, 1),
    poor: (value) => value > 1,
  });
  comparisonTable.draw(
    [
      { title: "Site", kind: "name", value: (site) => site.name, format: (name) => siteLink(name) },
      { title: "Winner", kind: "words", value: (site) => winner(site.compared.mae_ratio), format: (name) => name },
      miss("flockcast", "mae"),
      miss(`“${run.compare}”`, "compare_mae"),
      ratio("Typical miss", "mae_ratio"),
      ratio("RMSE", "rmse_ratio"),
    ],
    rows,
    (site) => site === chosen,
  );
}
