"""Sites' waiting rows on their way through the models and the scores. `Core` chooses which sites, and when."""

import numpy as np

from flockcast.model.driver.sites import Sites
from flockcast.model.rows import Rows
from flockcast.model.scores import Scores
from flockcast.serve.engine.neighbours import Neighbours
from flockcast.serve.engine.site import Site


class Runner:
    """`unlearns` is whether a site's weights go back with its snapshot."""

    def __init__(self, models: Sites, scores: Scores, neighbours: Neighbours, unlearns: bool) -> None:
        self._models, self._scores, self._neighbours, self._unlearns = models, scores, neighbours, unlearns

    def next_rows(self, site: Site, most: int) -> Rows:
        """Up to the site's next round."""
        line, interval = site.timeline, self._neighbours.shard.interval
        assert line.complete is not None
        start = site.resume_at(line.reached, self._models.longest_gap)
        self._skip_gap(site, start)
        end = min(line.complete, start + most - 1)
        if interval and end > start:  # a gap needs no rounds
            first = next((tick for tick in range(start, end) if tick in line.rows), end)
            first = max(first, self._neighbours.last_round(site.name) or first)  # nor do rounds that are over
            end = min(end, -(-first // interval) * interval)
        return site.rows(start, end, self._models.spec.design)

    def run(self, runs: dict[str, Rows]) -> None:
        """Learn and score each site's rows, which start at its next tick."""
        panel = self._models.lay_out({self._neighbours.key(name): rows for name, rows in runs.items()})
        issued, scored = self._models.observe_panel(panel, panel.runs), self._scores.store
        if not scored.index.keys() >= runs.keys():
            scored.add(runs)
        panel.runs["site"] = [scored.index[name] for name in runs]
        self._scores.add_runs(panel.runs, panel.readings, issued, panel.censored)

    def run_again(self, site: Site, rows: Rows) -> None:
        """For a site that has been wound back."""
        self._skip_gap(site, rows.start)
        if self._unlearns:
            self.run({site.name: rows})
        else:
            fresh = [tick in site.timeline.unlearnt for tick in range(rows.start, rows.start + len(rows.readings))]
            self._models.observe({self._neighbours.key(site.name): rows._replace(fresh=np.array(fresh))})

    def _skip_gap(self, site: Site, start: int) -> None:
        """After a very long gap the history starts again. The weights stay."""
        key = self._neighbours.key(site.name)
        if self._models.tick(key) not in (None, start - 1):
            self._models.rewind(key)
            if site.name in self._scores.store.index:
                self._scores.store.remove(site.name)
