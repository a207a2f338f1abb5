"""The third stage: blend the voices with the site's own heads, and that with the shared ones."""

from flockcast.forecasting.blocks import Task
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
            frame.together = _grown(frame.alone, with_shared, shared.ages[header.site], step, trusts.coming_of_age)
            if finite(frame.reading):
                blend.learn(in_own, trusts.own, frame.voice, frame.own, frame.reading, step)
                blend.learn(in_shared, trust, frame.alone, frame.shared, frame.reading, step)


@inline
def _grown(without: float, mixed: float, rows: float, step: int, coming_of_age: float) -> float:
    """A head comes into its share as it ages. On a short series, a few lucky labels would otherwise win it one."""
    return without + (mixed - without) * (1 + rows**2) / (1 + rows**2 + step * coming_of_age**2)
