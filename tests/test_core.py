"""The forecaster's stages against their twins, and what must hold of any feature."""

import numpy as np
import pytest
import twins
from numpy.testing import assert_allclose, assert_array_equal

from flockcast.core import calibration as quantiles
from flockcast.core import samples
from flockcast.core.blocks import Issued, Samples, no_samples, nothing_issued, task
from flockcast.core.design import Covariate, Design
from flockcast.core.outputs import Outputs
from flockcast.core.scores import TAIL, Scores
from flockcast.core.sites import Rows, Sites
from flockcast.core.spec import resolve
from flockcast.core.voices import issue_at
from flockcast.kernels import blend

SEASON, ROWS = 12, 150
WIND, RAIN = Covariate("wind", known=True), Covariate("rain", known=False)
DESIGN = Design(horizon=3, seasons=(SEASON,), covariates=(WIND, RAIN))
CYCLE = 2 * np.sin(np.arange(ROWS + 9) * 2 * np.pi / SEASON)
TABLE = np.random.default_rng(0).normal(size=(ROWS + 9, 3)) + CYCLE[:, None]
Y, X = TABLE[:ROWS, 0], TABLE[:, 1:]


def site(design=DESIGN, log=None, **outputs):
    sites = Sites(resolve(design), Outputs(**outputs), log)
    sites.add(["a"])
    return sites


def watched(sites, y, x=X, start=0):
    """Learn rows. Returns their bands, and their samples as they leave the blend: a label's, and then a question's."""
    seen = []
    sites.stages.hints.append(seen.append)
    bands = sites.observe({"a": Rows(start, y, x[start:])})["a"].bands
    return bands, Samples(*map(np.concatenate, zip(*seen, strict=True)))


def named(spec, made, sample, step):
    if step == 1:
        return dict(zip(spec.first, made.first[sample], strict=True))
    return dict(zip(spec.later, made.later[sample, step - 2], strict=True))


@pytest.mark.parametrize("step", [1, 3])
def test_features(step):
    sites = site()
    _, made = watched(sites, Y)
    ours, frame = named(sites.spec, made, -1, step), made.frames[-1, step - 1]

    # The effects and the network have twins of their own, so what they said is taken as given.
    issue = issue_at.py_func(sites.state.past.issued[0], ROWS - 1, step)
    effect = frame["voice"] + ours["effect"] * frame["scale"]
    said = frame["scale"], issue["direct"], issue["remainder"], effect, frame["voice"]
    expected = twins.voice_features(Y, step, said, Y - made.frames[::2, 0]["voice"])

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
        assert dict(zip(sites.spec.inputs, made.sequences[-1, -1], strict=True)) == pytest.approx(inputs, abs=1e-5)


@pytest.mark.parametrize("covariates", [(), (RAIN,), (WIND,), (Covariate("sky", True, 2), WIND, RAIN)])
@pytest.mark.parametrize("seasons", [(), (2,), (3, 7), (5, 24, 168)])
def test_as_many_features_are_written_as_are_named(seasons, covariates):
    """Each block's count varies in its own way over these designs, so no two errors can cancel in all."""
    sites = site(Design(horizon=2, seasons=seasons, covariates=covariates))
    spec, plan = sites.spec, sites.plan
    wider = plan._replace(inputs=plan.inputs + 1, first_width=plan.first_width + 1, later_width=plan.later_width + 1)
    room = no_samples(wider, 2)
    for array in room[2:]:
        array[:] = np.nan
    block, wanted = sites._single("a", 0), Outputs().wanted()
    block.readings[:] = 1.0
    samples.record(task(sites.bound, block, room, wanted, nothing_issued(plan, wanted, 1)))
    for array, names in zip(room[2:], (spec.inputs, spec.first, spec.later), strict=True):
        assert len(set(names)) == len(names)
        assert np.isfinite(array[..., :-1]).all() and np.isnan(array[..., -1]).all()


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_label_moves_none_of_its_own_features_or_its_scale(pretrained):
    design = Design(horizon=7, seasons=(SEASON,), covariates=(WIND, RAIN), pretrained=pretrained)
    y, x = Y.copy(), X.copy()
    y[-1] += 4
    x[ROWS - 1, 1] -= 3  # a past covariate comes with the label, and is as unknown before it
    (_, before), (_, after) = watched(site(design), Y), watched(site(design), y, x)
    assert (after.frames[-2]["label"] > before.frames[-2]["label"]).all()
    for field in ("sequences", "first", "later"):
        assert_array_equal(getattr(after, field)[-2], getattr(before, field)[-2])
    for field in ("origin", "scale", "voice", "own", "width", "shape"):
        assert_array_equal(after.frames[-2][field], before.frames[-2][field])


def test_a_label_comes_with_the_features_that_its_question_had():
    sites = site()
    _, made = watched(sites, Y)
    assert_allclose(made.first[20::2], made.first[19:-1:2], atol=1e-5)
    assert_allclose(made.sequences[20::2], made.sequences[19:-1:2], atol=1e-5)
    question, label = named(sites.spec, made, -7, 3), named(sites.spec, made, -2, 3)
    steady = [name for name in label if not name.startswith(("voice", "effect"))]  # the voices' blend has moved on
    assert [label[name] for name in steady] == pytest.approx([question[name] for name in steady], abs=1e-5)
    assert made.frames[-2, 2]["scale"] == made.frames[-7, 2]["scale"]


def test_the_blend_and_the_quantiles():
    levels, low, high = (0.003, 0.25, 0.6), -3.5, 9.0
    sites = site(Design(horizon=7, seasons=(SEASON,)), log=4, level=0.8, quantiles=levels, minimum=low, maximum=high)
    sites.adopted(np.array([0]), np.array([40]), np.array([90.0]))
    bands, made = watched(sites, Y, X[:, :0])
    assert np.isfinite(made.frames[-1]["shared"]).all()

    priors, steps, expected = sites.spec.priors, range(1, 8), []
    calibration = twins.Calibration(quantiles.LEVELS, priors.rates, 7)
    trusts = priors.trusts
    own = {step: twins.Blend(trusts.own, blend.RATE, step) for step in steps}
    shared = {step: twins.Blend(trusts.shared_later, blend.RATE, step) for step in steps}
    shared[1] = twins.Blend(trusts.shared_first, blend.RATE)

    def grown(step, rows, without, mixed):
        return np.average([without, mixed], weights=[step * trusts.coming_of_age**2, 1 + rows**2])

    for header, frames in zip(made.headers, made.frames, strict=True):
        for step, frame in zip(steps, frames, strict=True):
            alone = grown(step, own[step].rows, frame["voice"], own[step](frame["voice"], frame["own"]))
            forecast = np.clip(grown(step, 90, alone, shared[step](alone, frame["shared"])), low, high)
            grid = calibration.grid(step, frame, forecast)
            if header["asks"]:
                lower, upper, *others = calibration.at((0.1, 0.9, *levels), grid).clip(low, high)
                expected.append([forecast, min(lower, forecast), max(upper, forecast), *others])
            elif np.isfinite(frame["reading"]):
                own[step].learn(frame["voice"], frame["own"], frame["reading"])
                shared[step].learn(alone, frame["shared"], frame["reading"])
                if frame["varies"]:
                    calibration.learn(step, frame, forecast, grid.clip(low, high))
    assert_allclose(bands.reshape(len(bands), -1).T, expected, atol=1e-6)


def test_scores():
    rng, count = np.random.default_rng(0), TAIL + 90
    y = np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count))
    bands = rng.normal(size=(count, 7)) + np.array([0, -1, 1])[:, None, None]
    alone, scores = rng.normal(size=count), Scores(7, (5, 30))
    for rows in np.split(np.arange(count), [1, 4, 200]):
        scores.add("a", y[rows], Issued(bands[:, rows], alone[rows], None))
    figures = scores.figures(["a"])[0]["a"]
    over_alone = (
        twins.scores(y, bands, 1, 5)["rmse"] / twins.scores(y, np.tile(alone[:, None], (3, 1, 1)), 1, 5)["rmse"]
    )
    assert figures["1"].pop("relative_to_alone") == pytest.approx(over_alone)
    for step in range(1, 8):
        assert figures[str(step)] == pytest.approx(twins.scores(y, bands, step, 5))
    tail = scores.tail("a")
    assert_array_equal(tail["actual"], y[-TAIL:])
    assert_array_equal(tail["near"]["lower"], bands[1, -TAIL - 1 : -1, 0])
    assert_array_equal(tail["far"]["upper"], bands[2, -TAIL - 7 : -7, 6])
