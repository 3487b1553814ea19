"""Takes a trainer through a job's schedule, by the clock, with checkpoints on the way."""

import math
import threading
import time
from collections.abc import Callable

import numpy as np
import safetensors.numpy

from nas_jax.runs.messages import Advanced, CurvePoint, Fit
from nas_jax.training import Trainer

# Between looks at the clock and the loss. Each call has new scratch memory to fault in.
CALL_STEPS, CALL_SECONDS = 16, (1.0, 20.0)
# A checkpoint follows each epoch unless the last is this fresh, and splits longer epochs.
CHECKPOINT_SECONDS = 1.0, 60.0
CHECKPOINT_BYTES = 2e6  # in a second, at most, so that saving takes about a hundredth of it
SPARSE_POINTS = 6  # at equal shares of the schedule

checkpoint_wanted = threading.Event()  # at once, by a driver that is stopping


def restore(trainer: Trainer, checkpoint: bytes) -> float:
    """Returns its place on the schedule."""
    snapshot = safetensors.numpy.load(checkpoint)
    trainer.restore(snapshot, int(snapshot["step"]))
    return float(snapshot["place"])


def enter_phase(trainer: Trainer, job: Fit, place: float) -> float:
    """Returns the place at which the phase ends."""
    total = job.trials[0].steps
    phase = next((phase for phase in job.phases if place < phase.end * total), job.phases[-1])
    trainer.show(phase.side, phase.is_gentle, phase.is_still)
    return phase.end * total


def run_schedule(
    trainer: Trainer,
    job: Fit,
    place: float,
    per_epoch: float,
    per_point: float,
    deadline: float,
    send: Callable[[Advanced], None],
    curve_point: Callable[[], CurvePoint],
) -> tuple[np.ndarray, float]:
    """Runs to the end, or until all agents diverge. Returns which have not, and the pace."""
    total, is_sound = job.trials[0].steps, np.ones(len(job.trials), bool)
    count, stride, pace, is_cold = 1, 1.0, 0.0, True
    began = saved_at = time.monotonic()
    first_step = saved_step = trainer.step
    least_apart = min(trainer.state_bytes / CHECKPOINT_BYTES, CHECKPOINT_SECONDS[1])

    while place < total and is_sound.any():
        size, end = trainer.size, enter_phase(trainer, job, place)
        if trainer.size != size:  # its pace is another
            trainer.compile()
            count, is_cold, began, first_step = 1, True, time.monotonic(), trainer.step
        count = min(count, trainer.steps_per_call, math.ceil((end - place) / stride))
        next_point = math.ceil((trainer.step // per_point + 1) * per_point)
        is_by_step = job.curves in ("sampled", "full")
        if is_by_step:
            count = min(count, max(next_point - trainer.step, 1))
        losses = trainer.advance(place + stride * np.arange(count), total)
        is_sound &= np.isfinite(losses)
        part, place = SPARSE_POINTS * place // total, place + stride * count
        is_next = (
            trainer.step >= next_point if is_by_step else SPARSE_POINTS * place // total > part
        )
        is_point = job.curves and (is_next or place >= total)
        point = curve_point() if is_point else None

        now, checkpoint = time.monotonic(), None
        is_new_epoch = trainer.step // per_epoch > saved_step // per_epoch
        apart = max(CHECKPOINT_SECONDS[0 if is_new_epoch else 1], least_apart)
        is_due = place >= total or now - saved_at > apart
        if job.send_checkpoints and (is_due or checkpoint_wanted.is_set()) and is_sound.all():
            checkpoint_wanted.clear()
            marks = {"step": np.array(trainer.step), "place": np.array(place)}
            checkpoint = safetensors.numpy.save(trainer.snapshot() | marks)
            saved_at, saved_step = now, trainer.step

        pace = (now - began) / (trainer.step - first_step)
        if is_cold:  # a program's first step is slow, and is left out from here on
            is_cold, began, first_step = False, now, trainer.step
        # Short of time, each step covers more of the schedule, so the rate still anneals fully.
        stride = max(1.0, (total - place) / max((deadline - now) / pace, 1))
        call = min(np.clip(CALL_STEPS * pace, *CALL_SECONDS), max(deadline - now, pace) / 2)
        count = math.ceil(call / pace)
        left = max(total - place, 0) / stride * pace
        send(Advanced(trainer.step, float(losses[0]), left, checkpoint, point))
        del checkpoint
    return is_sound, pace
