// What spans the sites: those that need attention, the table of all of them, and the alerts.
const LATEST = 4; // alerts, or one episode fewer, beside the chart
const SCORED = ["all", "first", "last"]; // the order of each score's triple
const [MISS, ERROR, RECENT, COVERAGE] = [0, 1, 2, 3]; // the order of a site's scores
const hasRecent = data.sites.some(({ scores }) => scores[RECENT][0] != null);
const sitesTable = new Table("sites", "All sites", 15);
const alertsTable = new Table("alerts", "Alerts", 10);

const standingOf = ({ scores }) => scores[RECENT][0] ?? scores[ERROR][0];
const placesOf = (alert) => byName.get(alert.site)?.places ?? 2;
const alertTitle = (alert) => data.alerts.kinds[alert.kind][0];
const jump = (id, text, kind = "link") => element("button", { class: kind, onclick: () => goTo(id) }, text);

const FILTERS = {
  all: { title: "all sites", test: () => true },
  open: { title: "those with an open episode", test: (site) => site.open },
  silent: { title: "the silent", test: (site) => site.silent != null },
};

// A note for a list of incidents, if the page lacks the readings of some.
const unlinked = (rows) =>
  rows.some(({ site, time }) => siteLink(site, time).tagName !== "A") &&
  "Where a site's name is no link, this page does not have the readings of that time.";

function silentFlag() {
  const onclick = () => visit(addressWith({ only: "silent" }), "all-sites");
  const text = counted(run.silent, "silent site");
  return run.silent > 0 && (run.count > 1 ? element("button", { class: "poor", onclick }, text) : element("span", { class: "poor" }, "Silent"));
}

const unplannedFlags = () =>
  Object.entries(run.unplanned).map(([name, sites]) =>
    element("span", { class: "poor" }, `“${name}” lacks future values`, run.count > 1 && ` at ${counted(sites, "site")}`),
  );

function alertItem(alert) {
  const places = placesOf(alert);
  const expected =
    alert.lower != null && alert.kind !== "stuck" ? `, expected ${range(alert.lower, alert.upper, places)}` : "";
  const values = alert.actual != null && element("small", {}, `Read ${number(alert.actual, places)}${expected}`);
  return element(
    "li",
    {},
    siteLink(alert.site, alert.time),
    element("span", { class: alert.current ? "poor" : "over" }, alertTitle(alert), !alert.current && ", ended"),
    element("small", {}, alert.time),
    values,
  );
}

function alertsFlag({ count, current, rows }) {
  const state = current ? `${number(current)} current` : "all ended";
  return jump("attention", `${counted(count, "alert")}, ${state}; the latest ${rows[0].time}`, current ? "poor" : "");
}

function showAttention() {
  const { alerts, episodes } = data;
  const worst = run.count > 1 ? present(data.worst.map((name) => byName.get(name))) : [];
  reveal("attention", alerts || episodes || worst.length);
  showLatestEpisodes();
  if (reveal("latest-alerts", alerts)) {
    reveal("alerts-heading", !episodes?.count);
    // An incident's alerts would only repeat its episode.
    fill("alert-list", ...alerts.rows.slice(0, episodes?.count ? 0 : LATEST).map(alertItem));
    fill(
      "alert-more",
      alerts.count
        ? jump("all-alerts", `${counted(alerts.count, "alert")} in all, and what they mean`)
        : "None: no reading looked wrong.",
    );
  }
  reveal("worst", worst.length);
  const item = (site) =>
    element(
      "li",
      {},
      siteLink(site.name),
      element("span", { class: noSkill(standingOf(site)) && "poor" }, `error ${compared(standingOf(site))}`),
    );
  fill("worst-list", ...worst.map(item));
  fill(
    "worst-note",
    `Their ${hasRecent ? "recent " : ""}error, compared with simply repeating the last reading. `,
    jump("all-sites", "See all sites"),
  );

  const held = overall.weakest;
  const lowest =
    held && held.ahead !== firstAhead ? `, and at worst ${percent(held.coverage, 1)}, ${held.ahead} ahead` : "";
  const coverage = `The ${RANGE} held ${percent(overall.coverage[0], 1)} of readings ${firstAhead} ahead${lowest}`;
  fill(
    "flags",
    episodes?.count > 0 ? episodesFlag(episodes) : alerts?.count > 0 && alertsFlag(alerts),
    silentFlag(),
    ...unplannedFlags(),
    comparisonFlag(),
    worst.length > 0 &&
      element("span", { class: noSkill(standingOf(worst[0])) && "poor" }, "Forecast worst: ", siteLink(worst[0].name)),
    held && element("span", { class: tooNarrow(held.coverage) && "poor" }, coverage),
  );
}

function showSites(chosen) {
  if (!reveal("all-sites", data.sites.length > 1)) return;
  const which = SCORED.indexOf($("ahead").value);
  const typed = $("find").value.trim();
  const wanted = typed.toLowerCase();
  const score = (index) => (site) => site.scores[index][which];
  const amount = (value, site) => number(value, site.places);
  const miss = (value, site) => magnitude(value, site.places);
  const isGroup = (site) => Boolean(site.total && site.groups); // those have a table of their own
  const ratio = { format: (value) => compared(value), poor: noSkill };
  sitesTable.draw(
    [
      { title: "Site", kind: "name", value: (site) => site.name, format: (name) => siteLink(name) },
      data.sites.some((site) => site.open || site.silent != null) && {
        title: "State",
        kind: "words",
        value: ({ silent, open }) => (silent != null ? "Silent" : open ? "Open episode" : null),
        format: (state, { silent }) => (silent != null ? timeText(`Silent since ${silent}`) : (state ?? "")),
        poor: (state) => state != null,
      },
      ...run.groupings.map((column) => ({
        title: column,
        kind: "words",
        value: (site) => groupOf(site, column),
        format: (value) => value ?? "",
      })),
      { title: "Error", hint: "against repeating the last reading", value: score(ERROR), ...ratio },
      hasRecent && { title: "Recent error", hint: "the same, of late", value: score(RECENT), ...ratio },
      {
        title: "In range",
        hint: `the aim is ${exactPercent(run.level)}`,
        value: score(COVERAGE),
        format: (share) => percent(share, 1),
        poor: tooNarrow,
      },
      { title: "Typical miss", hint: "on average", value: score(MISS), format: miss },
      { title: "Next", hint: "forecast", value: (site) => site.next, format: amount },
      sumColumn(),
      overall.alone != null && {
        title: "With sharing",
        hint: "error against learning alone",
        value: (site) => site.alone,
        format: (value) => compared(value, 1),
      },
      data.alerts && {
        title: "Alerts",
        hint: "in all",
        value: (site) => site.alerts,
        format: (count) => number(count),
      },
    ],
    data.sites
      .filter(FILTERS[$("only").value].test)
      .filter(({ name, groups = [] }) =>
        [name, ...groups.map(([, value]) => value)].some((text) => text.toLowerCase().includes(wanted)),
      )
      .sort((a, b) => isGroup(a) - isGroup(b)),
    (site) => site === chosen,
  );
  const listed = data.sites.filter((site) => !site.total).length;
  const drawn = charted.filter((site) => !site.total).length;
  const isUnlisted = run.live && listed < run.count && typed !== "" && !byName.has(typed);
  fill("verdict", skill(overall.relative_rmse));
  fill(
    "more",
    sentences(
      sitesTable.rows.length ? "Those that need attention come first." : "No site in the table matches.",
      listed < run.count && `The table lists the first ${number(listed)} of the ${number(run.count)}.`,
      !run.live &&
        drawn < run.count &&
        `To keep this file small, ${number(drawn)} of the ${number(run.count)} sites have charts. Every site's forecast is in latest.csv.`,
    ),
    isUnlisted && " Ask the gateway for ",
    isUnlisted && siteLink(typed),
  );
}

function showAlerts() {
  if (!reveal("all-alerts", data.alerts?.count)) return;
  const { rows, kinds, count } = data.alerts;
  const seen = Object.entries(kinds).filter(([kind]) => rows.some((alert) => alert.kind === kind));
  fill(
    "alert-meanings",
    ...seen.map(([, [title, meaning]]) => element("li", {}, element("b", {}, title), `: ${meaning}.`)),
  );
  const age = new Map(rows.map((alert, index) => [alert, -index]));
  const amount = (title, name) => ({
    title,
    value: (alert) => alert[name],
    format: (value, alert) => number(value, placesOf(alert)),
  });
  alertsTable.draw(
    [
      {
        title: "Site",
        kind: "name",
        value: (alert) => alert.site,
        format: (name, alert) => siteLink(name, alert.time),
      },
      { title: "What", kind: "words", value: alertTitle, format: (title) => title },
      { title: "Time", kind: "time", value: (alert) => age.get(alert), format: (_, alert) => timeText(alert.time) },
      amount("Reading", "actual"),
      amount("Forecast", "forecast"),
      {
        title: RANGE,
        value: (alert) => alert.lower,
        format: (_, alert) => range(alert.lower, alert.upper, placesOf(alert)),
      },
      {
        title: "State",
        value: (alert) => (alert.current ? "Current" : "Ended"),
        format: (state) => state,
        poor: (state) => state === "Current",
      },
    ],
    rows,
  );
  const everyAlert = run.live ? "GET /alerts" : "alerts.csv";
  fill(
    "alerts-left-out",
    sentences(
      count > rows.length && `These are the latest ${number(rows.length)} of ${number(count)}. ${everyAlert} has the others.`,
      unlinked(rows),
    ),
  );
}
