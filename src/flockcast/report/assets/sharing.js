// What the sites gained from one another, and the links between them.
const NAMED = 8; // sites whose names fit on the picture
const STRONGEST = 5; // helps that are listed for the total
const helps = charted
  .flatMap(({ name, chart }) => chart.helpers.map(([helper, share]) => ({ helper, helped: name, share })))
  .sort((a, b) => b.share - a.share);
const hasSharing = data.network || overall.alone != null || helps.length > 0;
const sharingColour = (ratio) => (ratio == null || Math.abs(ratio - 1) < SAME / 10 ? GREY : ratio < 1 ? GREEN : RED);

// A name for Plotly, which would read tags in it.
function plotlyText(name, most) {
  const letters = [...name];
  const short = letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : name;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function drawNetwork(chosen) {
  const places = new Map(data.network.nodes.map(([row, ...place]) => [row, place]));
  const sites = data.network.nodes.map(([row]) => data.sites[row]);
  const few = sites.length <= NAMED;
  const along = (axis) => data.network.edges.flatMap(([a, b]) => [places.get(a)[axis], places.get(b)[axis], null]);
  const links = {
    x: along(0),
    y: along(1),
    mode: "lines",
    line: { color: "#d3d9e2", width: few ? 1.5 : 0.7 },
    hoverinfo: "skip",
  };
  const nodes = {
    x: [...places.values()].map(([x]) => x),
    y: [...places.values()].map(([, y]) => y),
    mode: few ? "markers+text" : "markers",
    text: sites.map(({ name }) => plotlyText(name, 14)),
    textposition: [...places.values()].map(([, y]) => (y < -0.01 ? "bottom center" : "top center")),
    hovertext: sites.map(
      ({ name, alone }) => plotlyText(name, 30) + (alone == null ? "" : `<br>error ${compared(alone, 1)}`),
    ),
    hoverinfo: "text",
    marker: {
      size: sites.map((site) => (few || site === chosen ? 15 : 7)),
      color: sites.map(({ alone }) => sharingColour(alone)),
      opacity: 1,
      line: { color: INK, width: sites.map((site) => (site === chosen ? 2.5 : 0)) },
    },
  };
  const fresh = !$("network-plot");
  if (fresh) {
    const key =
      overall.alone == null
        ? []
        : [
            ["Better than alone", GREEN, "box"],
            ["The same", GREY, "box"],
            ["Worse", RED, "box"],
          ];
    fill(
      "network",
      element("div", { class: "legend" }, ...legend(key)),
      element("div", { id: "network-plot", class: "plot", role: "img", "aria-label": "The links between the sites" }),
    );
  }
  const around = (values, margin) => ({
    visible: false,
    range: [Math.min(...values) - margin, Math.max(...values) + margin],
  });
  const [xaxis, yaxis] = [around(nodes.x, few ? 0.9 : 0.08), around(nodes.y, few ? 0.4 : 0.08)]; // with room for the names
  plot($("network-plot"), [links, nodes], { height: 240, hovermode: "closest", hoverdistance: 20, xaxis, yaxis });
  if (!fresh) return;
  $("network-plot").on("plotly_click", ({ points }) => {
    const site = sites[points[0].pointIndex];
    if (site.chart || run.live) location.hash = addressWith({ site: site.name });
  });
}

function showSharing(site) {
  if (!hasSharing) return;
  const effect = (ratio) => (compared(ratio, 1) === "the same" ? "no different" : compared(ratio, 1));
  fill(
    "sharing-summary",
    sentences(
      `Linked sites pass on what they have learnt${helps.length ? ", and what they have just seen" : ""}.`,
      overall.alone != null &&
        `Against each site learning alone, the error ${firstAhead} ahead is ${effect(overall.alone)}.`,
      site.alone != null && `At ${site.name} it is ${effect(site.alone)}.`,
    ),
  );
  if (data.network) drawNetwork(site);
  showHelpers(site);
}

// A site's own helpers. The total has none, so it shows the strongest of all.
function showHelpers(site) {
  const shown = site.total ? helps.slice(0, STRONGEST) : helps.filter(({ helped }) => helped === site.name);
  if (!reveal("helped", shown.length)) return;
  fill("helped-name", site.total ? "whom" : site.name);
  const item = ({ helper, helped, share }) =>
    element(
      "li",
      {},
      element("span", {}, siteLink(helper), site.total && " helps ", site.total && siteLink(helped)),
      element("span", {}, `its readings remove ${percent(share, 1)} of the recent error`),
    );
  fill("helpers", ...shown.map(item));
}
