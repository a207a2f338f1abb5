// Episodes, one for each incident. The open ones come first.
const episodesTable = new Table("episodes", "Episodes", 10);
const STANDING = { open: "open", warning: "open", lapsed: "out of date", ended: "ended" };
const isOpen = (episode) => lasts(episode.state);
const together = ({ sites }) => sites > 1 && `It began at ${number(sites)} sites together.`;

function episodesFlag({ count, open }) {
  const text = open ? `${counted(open, "open episode")}` : `${counted(count, "episode")}, none open`;
  return jump("attention", text, open ? "poor" : "");
}

function episodeItem(episode) {
  const { site, time, title, state, text, raised, ended } = episode;
  return element(
    "li",
    {},
    siteLink(site, time),
    element("span", { class: isOpen(episode) ? "poor" : "over" }, `${title}, ${STANDING[state]}`),
    element("small", {}, sentences(text, together(episode))),
    element("small", {}, ended != null ? `Ended ${ended}` : `${isOpen(episode) ? "Since" : "Raised"} ${raised}`),
  );
}

function showLatestEpisodes() {
  if (!reveal("latest-episodes", data.episodes)) return;
  const { rows, count, open } = data.episodes;
  fill("episode-list", ...rows.slice(0, LATEST - 1).map(episodeItem));
  fill(
    "episode-more",
    count
      ? jump("all-episodes", `${number(open)} open, of ${counted(count, "episode")}`)
      : "None: nothing unusual has happened.",
  );
}

function showEpisodes() {
  if (!reveal("all-episodes", data.episodes?.count)) return;
  const { rows, count } = data.episodes;
  episodesTable.draw(
    [
      { title: "Site", kind: "name", value: ({ site }) => site, format: (site, { time }) => siteLink(site, time) },
      { title: "What", kind: "words", value: ({ title }) => title, format: (title) => title },
      { title: "Raised", kind: "time", value: ({ order }) => order[0], format: (_, { raised }) => timeText(raised) },
      {
        title: "Ended",
        kind: "time",
        value: (episode) => episode.order[1] ?? (isOpen(episode) ? Infinity : null),
        format: (_, episode) => (episode.ended != null ? timeText(episode.ended) : isOpen(episode) ? "Still open" : "Out of date"),
        poor: (order) => order === Infinity,
      },
      { title: "Why", kind: "sentence", value: (episode) => sentences(episode.text, together(episode)), format: (text) => text },
    ],
    rows,
  );
  const every = run.live ? "GET /episodes" : "episodes.csv";
  fill("episodes-left-out", sentences(count > rows.length && `These are ${number(rows.length)} of them. ${every} has the others.`, unlinked(rows)));
}
