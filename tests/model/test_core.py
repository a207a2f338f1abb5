"""The forecaster's stages against their twins, and what must hold of any feature."""

import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal
from watching import Watched

from flockcast.model.bands import bands
from flockcast.model.design import Covariate, Design
from flockcast.model.members.autoregression import samples
from flockcast.model.monitors import errors
from flockcast.model.panels import VERDICT, Issued
from flockcast.model.scores import TAIL, Scores
from flockcast.storage import arrays, pack

SEASON, ROWS = 12, 150
WIND, RAIN = Covariate("wind", known=True), Covariate("rain", known=False)
DESIGN = Design(horizon=3, seasons=(SEASON,), covariates=(WIND, RAIN))
CYCLE = 2 * np.sin(np.arange(ROWS + 9) * 2 * np.pi / SEASON)
TABLE = np.random.default_rng(0).normal(size=(ROWS + 9, 3)) + CYCLE[:, None]
Y, X = TABLE[:ROWS, 0], TABLE[:, 1:]


class Sampled(Watched):
    """It keeps the autoregression's samples too."""

    def __init__(self, design=DESIGN):
        super().__init__(design)
        self.names = self.sites.spec.stages["autoregression"]
        self.sites.hook("autoregression", lambda batch, workspace: setattr(self, "workspace", workspace))

    def _keep(self, batch, workspace):
        super()._keep(batch, workspace)
        count = len(self._kept[-1]["asks"])
        self._kept[-1] |= {
            name: getattr(self.workspace, name)[:count].copy() for name in ("samples", "features", "sequences")
        }

    def named(self, made, at):
        names = self.names["first" if made.queries["step"][at] == 1 else "later"]
        return dict(zip(names, made.features[at], strict=False))


@pytest.mark.parametrize("step", [1, 3])
def test_features(step):
    site = Sampled()
    made = site.run(Y, X)
    at = step - 4
    ours, sample = site.named(made, at), made.samples[at]

    # The earlier members have twins of their own, so what they said is taken as given.
    said = dict(zip(site.columns, made.forecasts[at], strict=True))
    misses = Y - made.samples["prior"][~made.asks & (made.queries["step"] == 1)]
    expected = twins.member_features(Y, step, sample["scale"], sample["prior"], said, misses)

    inputs = {}
    for linear, sequence in (
        twins.target_features(Y, SEASON, step),
        twins.covariate_features(*WIND.columns, X[:ROWS, 0], step, coming=X[ROWS - 1 + step, 0]),
        twins.covariate_features(*RAIN.columns, X[:ROWS, 1]),
    ):
        expected |= linear
        inputs |= sequence
    assert ours == pytest.approx({name: expected[name] for name in ours}, abs=1e-5)
    if step == 1:
        assert dict(zip(site.names["inputs"], made.sequences[at, -1], strict=True)) == pytest.approx(inputs, abs=1e-5)


@pytest.mark.parametrize("covariates", [(), (RAIN,), (WIND,), (Covariate("sky", True, 2), WIND, RAIN)])
@pytest.mark.parametrize("seasons", [(), (2,), (3, 7), (5, 24, 168)])
def test_as_many_features_are_written_as_are_named(seasons, covariates, monkeypatch):
    """Each block's count varies in its own way over these designs, so no two errors can cancel in all."""
    site = Sampled(Design(horizon=2, seasons=seasons, covariates=covariates))
    member = site.sites.plan.stages["autoregression"]
    usual = member.workspace

    def wider(batch):
        own = usual(batch)
        more = {name: getattr(own, name).shape for name in ("features", "sequences")}
        return own._replace(**{n: np.full((*s[:-1], s[-1] + 1), np.nan, np.float32) for n, s in more.items()})

    monkeypatch.setattr(member, "workspace", wider)
    monkeypatch.setattr(member, "kernels", [samples.describe])
    made = site.run(Y[:9], np.tile(X[:, :1], len(site.design.columns)))
    for written, kind in zip((made.sequences[-2], made.features[-2], made.features[-1]), site.names, strict=True):
        names = site.names[kind]
        assert len(set(names)) == len(names)
        assert np.isfinite(written[..., : len(names)]).all() and np.isnan(written[..., len(names) :]).all()


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_label_moves_none_of_its_own_forecasts(pretrained):
    design = Design(horizon=7, seasons=(SEASON,), covariates=(WIND, RAIN), pretrained=pretrained)
    y, x = Y.copy(), X.copy()
    y[-1] += 4
    x[ROWS - 1, 1] -= 3  # a past covariate comes with the label, and is as unknown before it
    before, after, labels = Sampled(design).run(Y, X), Sampled(design).run(y, x), slice(-11, -7)
    assert (after.samples["label"][labels] > before.samples["label"][labels]).all()
    for field in ("features", "forecasts", "spreads"):
        assert_array_equal(getattr(after, field)[labels], getattr(before, field)[labels])
    for field in ("forecast", "width", "shape"):
        assert_array_equal(after.queries[field][labels], before.queries[field][labels])


def test_a_label_comes_with_the_features_that_its_question_had():
    site = Sampled()
    made = site.run(Y, X)
    questions = {(query["cutoff"], query["step"]): at for at, query in enumerate(made.queries) if made.asks[at]}
    for at in np.flatnonzero(~made.asks & (made.queries["cutoff"] > 10)):
        question = questions[made.queries[["cutoff", "step"]][at].item()]
        label, asked = site.named(made, at), site.named(made, question)
        steady = [name for name in label if not name.startswith("member")]  # the members' mean has moved on
        assert [label[name] for name in steady] == pytest.approx([asked[name] for name in steady], abs=1e-5)
        assert made.samples["scale"][at] == made.samples["scale"][question]


def test_each_step_of_a_band_is_drawn_as_often():
    found = bands(168).view(np.recarray)
    assert found["last"].tolist() == [1, 2, 4, 7, 12, 19, 30, 46, 70, 106, 160, 168]
    site = Watched(Design(horizon=12, pretrained=False))
    made = site.run(np.random.default_rng(0).normal(size=3000), asked=np.zeros(3000, bool))
    labels = made.queries[~made.asks & (made.queries["band"] == 4)]
    assert_allclose(np.bincount(labels["step"])[8:], len(labels) / 5, rtol=0.12)


@pytest.mark.parametrize("pretrained", [True, False])
def test_what_is_learnt_does_not_depend_on_what_is_asked_for_or_on_the_blocks(pretrained):
    design = Design(horizon=9, seasons=(SEASON,), covariates=(WIND, RAIN), pretrained=pretrained, finds_period=True)
    whole, pieces, y = Watched(design), Watched(design), np.where(np.arange(ROWS) % 31 == 30, np.nan, 9 + Y)
    expected, asked = whole.run(y, X).bands, np.arange(ROWS) % 10 == 9
    for rows in np.split(np.arange(ROWS), [1, 2, 40, 47]):
        made = pieces.run(y[rows], X[rows[0] :], asked=asked[rows]).bands
        assert_array_equal(made[:, asked[rows]], expected[:, rows[asked[rows]]])
        sampled = rows % errors.stride(design) == 0  # for paths
        assert np.isnan(made[:, ~asked[rows] & ~sampled, 1:]).all()
    assert pack(arrays.to_tree(pieces.sites.site("a"))) == pack(arrays.to_tree(whole.sites.site("a")))


def test_scores():
    rng, count = np.random.default_rng(0), TAIL + 90
    y = np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count))
    bands = rng.normal(size=(count, 7)) + np.array([0, -1, 1])[:, None, None]
    alone, scores = rng.normal(size=count), Scores(7, (5, 30))
    for rows in np.split(np.arange(count), [1, 4, 200]):
        scores.add("a", y[rows], Issued(bands[:, rows], alone[rows], np.zeros(len(rows), VERDICT)))
    figures = scores.figures(["a"])[0]["a"]
    over_alone = (
        twins.scores(y, bands, 1, 5)["rmse"] / twins.scores(y, np.tile(alone[:, None], (3, 1, 1)), 1, 5)["rmse"]
    )
    assert figures["1"].pop("relative_to_alone") == pytest.approx(over_alone)
    assert figures["1"].pop("suspect") == 0
    for step in range(1, 8):
        assert figures[str(step)] == pytest.approx(twins.scores(y, bands, step, 5))
    tail = scores.tail("a")
    assert_array_equal(tail["actual"], y[-TAIL:])
    assert_array_equal(tail["near"]["lower"], bands[1, -TAIL - 1 : -1, 0])
    assert_array_equal(tail["far"]["upper"], bands[2, -TAIL - 7 : -7, 6])
