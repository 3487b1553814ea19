"""The phases of `auto`'s final training: small images first, and gentle augmentation last."""

from nas_jax.architecture import Candidate
from nas_jax.data import Dataset
from nas_jax.data.pixels import shrunk
from nas_jax.runs.auto.rounds import forecast_for
from nas_jax.runs.context import Context
from nas_jax.runs.estimates import layout_of, misfit
from nas_jax.runs.messages import Phase, Trial
from nas_jax.runs.records import Round

# Each size is another program, so the training must last as long as so many compilings.
SMALL_FIRST = {50: (Phase(0.5, 0.66), Phase(0.8, 0.79)), 10: (Phase(0.7, 0.66),)}
SMALLEST_SIDE = 21  # smaller images lose more than the time saved gives back
SMALL_SPEEDUP = 1.5
GENTLE_FROM = 0.9
# Where the subject always has one place, a shifted image is unlike any that the model will meet.
STILL_EPOCHS = 5


def final_phases(context: Context, current: Round, trial: Trial) -> tuple[Phase, ...]:
    """Small images serve only where the time, and not the length, ends the training."""
    candidate, timing = trial.candidate, current.timing
    fitting = forecast_for(context, current.final_work, current.devices).final_images(candidate)
    is_short = SMALL_SPEEDUP * fitting <= trial.steps * candidate.recipe.batch_size
    small: tuple[Phase, ...] = ()
    if timing and is_short and not (context.asked_steps(1) or context.backbone):
        compilings = current.final_work / timing.speed / max(timing.compile_seconds, 0.1)
        small = next((phases for least, phases in SMALL_FIRST.items() if compilings >= least), ())
    is_possible = all(_can_shrink(candidate, context.data, phase.side) for phase in small)
    small *= is_possible

    gentle_from = still_from = 1.0
    if context.options.augmentation is None:
        gentle_from = GENTLE_FROM
        if context.data.is_aligned():
            planned = trial.steps * candidate.recipe.batch_size
            shown = min(fitting, planned) if timing else planned
            still_from = max(1 - STILL_EPOCHS * len(context.data.train) / shown, 0)
    ends = sorted({*(phase.end for phase in small), gentle_from, still_from, 1.0} - {0})
    sides = (next((phase.side for phase in small if end <= phase.end), 1.0) for end in ends)
    return tuple(
        Phase(end, side, end > gentle_from, end > still_from)
        for end, side in zip(ends, sides, strict=True)
    )


def _can_shrink(candidate: Candidate, data: Dataset, share: float) -> bool:
    architecture = candidate.architecture
    size = shrunk(architecture.working_size(data.shape), share)
    small = Candidate(architecture.scaled_to(size), candidate.recipe, size)
    if min(size) < SMALLEST_SIDE or misfit(small, data):
        return False
    return layout_of(small, data).weights == layout_of(candidate, data).weights
