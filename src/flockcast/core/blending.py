"""The third stage: blend the voices with the site's own heads, and that with what the flock has learnt."""

from flockcast.core.blocks import Task
from flockcast.kernels import blend
from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.records import finite


@kernel
def mix(task: Task) -> None:
    """Fill in each frame's `alone` and `together`. From each label, learn whom to trust."""
    trusts, (_, learnt, shared), samples = task.bound.plan.trusts, task.bound.state, task.samples
    for sample, header in enumerate(samples.headers):
        for step, frame in enumerate(samples.frames[sample], 1):
            in_own, in_shared = learnt.tallies.own[header.site, step - 1], learnt.tallies.shared[header.site, step - 1]
            with_own = blend.mix(in_own, trusts.own, frame.voice, frame.own)
            frame.alone = _grown(frame.voice, with_own, in_own.rows, step, trusts.coming_of_age)
            trust = trusts.shared_first if step == 1 else trusts.shared_later
            with_shared = blend.mix(in_shared, trust, frame.alone, frame.shared)
            heads = _grown(frame.alone, with_shared, shared.ages[header.site], step, trusts.coming_of_age)
            in_borrowed = learnt.tallies.borrowed[header.site, step - 1]
            rows = learnt.tallies.own[header.site, 0].rows  # an earlier stage's counts are already at the block's end
            with_loan = heads + frame.borrowed * _ripeness(rows, step, trusts.ripening)
            frame.together = blend.mix(in_borrowed, trusts.borrowed, heads, with_loan)
            if finite(frame.reading):
                blend.learn(in_own, trusts.own, frame.voice, frame.own, frame.reading, step)
                blend.learn(in_shared, trust, frame.alone, frame.shared, frame.reading, step)
                blend.learn(in_borrowed, trusts.borrowed, heads, with_loan, frame.reading, step)


@inline
def _grown(without: float, mixed: float, rows: float, step: int, coming_of_age: float) -> float:
    """A head comes into its share as it ages. On a short series, a few lucky labels would otherwise win it one."""
    return without + (mixed - without) * (1 + rows**2) / (1 + rows**2 + step * coming_of_age**2)


@inline
def _ripeness(rows: float, step: int, ripening: float) -> float:
    """A loan mends the effects. A young site's near steps rest on its last readings instead, and need no mending."""
    return (rows * step) ** 2 / ((rows * step) ** 2 + ripening**2)
