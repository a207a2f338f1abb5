// The page as a whole. It is drawn from the address alone.
const TRAINERS = {
  ekf: "After each reading, the model corrects itself in proportion to how unsure it was (a Kalman filter, “ekf”).",
  pf: "Many candidate models are kept, and those that forecast well multiply (a particle filter, “pf”).",
  rbpf: "Many candidate models are kept, each of which also corrects itself (a particle filter with Kalman filters, “rbpf”).",
  sgd: "After each reading, the model takes a small step towards a smaller error (gradient descent, “sgd”).",
};
const GRAPHS = {
  ring: "Each site is linked to the two beside it in the order of their names (a “ring”).",
  complete: "The sites learn together what they have in common.",
  edges: "The sites are linked as your list of links says.",
  none: "Each site learns alone.",
};
const opening = data.sites.find((site) => site.chart); // the one asked for, the total, or the most in need of attention
let shownSite;

function showAbout() {
  const grouped = run.groupings.length > 0 && ["ring", "complete"].includes(run.graph);
  const entries = present([
    ["Readings", `One every ${spanOf(firstAhead)}.${run.zone ? ` Times are in ${run.zone}.` : ""}`],
    run.scored && [
      "Period scored",
      `${run.scored[0]} to ${run.scored[1]}` +
        (run.skipped ? ". --score-from left out what came before." : ", including the start, when the model had learnt little."),
    ],
    [
      "Seasons",
      run.seasons.length
        ? `It looks for patterns that repeat every ${run.seasons.map(spanOf).join(" and every ")}.`
        : "It was given no pattern that repeats.",
    ],
    run.trainer in TRAINERS && ["Learning", TRAINERS[run.trainer]],
    run.foundation && ["Foundation model", `Each forecast is a weighted mean of flockcast's own and that of ${run.foundation}.`],
    run.count > 1 && run.graph in GRAPHS && ["Links", sentences(GRAPHS[run.graph], grouped && `Links stay within each ${run.groupings[0]}.`)],
    [
      "Errors",
      "They are compared by RMSE, an average miss in which large misses weigh more. Across sites, each site counts alike, whatever its size.",
    ],
  ]);
  fill("about", ...entries.flatMap(([term, meaning]) => [element("dt", {}, term), element("dd", {}, meaning)]));
}

function choose(id, value) {
  $(id).value = value;
  if ($(id).selectedIndex < 0) $(id).selectedIndex = 0;
  return $(id).value;
}

function show() {
  const wanted = address();
  const name = wanted.get("site");
  const isDrawn = byName.get(name)?.chart;
  const wasAskedFor = name === new URLSearchParams(location.search).get("site");
  if (run.live && name != null && !isDrawn && !wasAskedFor) return location.replace(requestFor(name, location.hash));
  const site = (shownSite = isDrawn ? byName.get(name) : opening);
  const at = isDrawn || name == null ? wanted.get("at") : null;
  const number = stretchAt(site, at);
  const times = number < 0 ? timesOf(site) : timesOf(site, number);
  const cause = byName.has(name) ? "has no chart in this report; its forecast is in latest.csv" : "is not in this report";
  const notice = sentences(
    name != null && !isDrawn && `The site “${name}” ${cause}. This is ${site.name}.`,
    at != null && number < 0 && `This page does not have the readings of ${at}. These are the latest.`,
  );
  if (reveal("notice", notice)) fill("notice", notice);
  choose("only", wanted.get("only"));
  choose("site", site.name);
  choose("ahead", wanted.get("ahead"));
  const made = choose("made", wanted.get("made"));
  const named = data.sites.length > 1;
  document.title = sentences(named && `${site.name} ·`, $("title").textContent);
  for (const label of document.querySelectorAll(".site-name"))
    label.textContent = !named ? "" : site === grandTotal ? "in total" : `at ${site.name}`;

  // A chart takes its width when it is drawn, so first settle which sections share a row.
  reveal("why", site.chart.parts.length);
  reveal("learning", curvePoints(site.chart).length > 1);
  reveal("sharing", hasSharing);
  showAttention();
  showForecast(site, made, times, at);
  const ofSite = [showSums, showReasons, showAccuracy, showLearning, showSharing];
  for (const section of [...ofSite, showComparison, showGroups, showSites, showEpisodes, showAlerts]) section(site);
}

function start() {
  reveal("live", run.live);
  if (run.made) fill("live", `live, as of ${run.made}: reload for the newest`);
  fill("title", run.target ? `Forecast of ${run.target}` : "Forecast");
  const { count, names } = run.waiting;
  const waiting =
    count > 0 &&
    `${counted(count, "site")} ${count > 1 ? "have" : "has"} sent rows, but no forecast yet: ${names.join(", ")}${count > names.length ? ", …" : ""}`;
  if (!opening) return fill("subtitle", `${waiting || "No site has a reading yet"}.`);
  fill(
    "subtitle",
    present([
      counted(run.count, "site"),
      `${lastAhead} ahead`,
      `readings up to ${run.newest}${run.zone ? ` (${run.zone})` : ""}`,
      waiting,
      run.unlisted > 0 && `${counted(run.unlisted, "more site")} not listed here: add ?site=NAME to the address`,
    ]).join(" · "),
  );

  const option = (value, text) => element("option", { value }, text);
  const far = run.horizon > 1;
  fill("site", ...charted.map(({ name }) => option(name, name)));
  fill("made", option("near", `${firstAhead} before`), far && option("far", `${lastAhead} before`));
  fill(
    "ahead",
    option("all", `up to ${lastAhead} ahead`),
    option("first", `${firstAhead} ahead`),
    option("last", `${lastAhead} ahead`),
  );
  const filters = Object.entries(FILTERS).filter(([, { test }]) => data.sites.some(test));
  fill("only", ...filters.map(([name, { title }]) => option(name, title)));
  reveal("only-label", filters.length > 1);
  reveal("site-label", charted.length > 1);
  reveal("made-label", far);
  reveal("ahead-label", far);
  $("site").onchange = () => (location.hash = addressWith({ site: $("site").value }));
  for (const id of ["made", "ahead", "only"])
    $(id).onchange = () => (location.hash = addressWith({ ...Object.fromEntries(address()), [id]: $(id).value }));
  $("find").oninput = () => showSites(shownSite);
  window.onhashchange = show;

  reveal("main", true);
  startForecast();
  showAbout();
  show();
}

start();
