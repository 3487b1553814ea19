"""Rough costs of a training, from its shapes alone."""

import functools
import math
from typing import NamedTuple

from nas_jax.architecture import Candidate, Conv, Layout, lay_out
from nas_jax.architecture.tree import first_blocks
from nas_jax.data import Dataset
from nas_jax.errors import InputError
from nas_jax.runs.messages import Result, Trial

# In units of one channel pair at one pixel, fitted to the tuned engine's step times.
WORK_PER_CHANNEL = 75
WORK_PER_WEIGHT, WORK_PER_VALUE = 60.0, 60.0
FROZEN_SHARE, MUON_WORK = 0.3, 1.0
# A backbone's layers are wide, so their time follows their FLOPs.
WORK_PER_FLOP, WORK_PER_PIXEL, WORK_PER_TUNED_WEIGHT = 0.135, 3000.0, 250.0
MEETING_WORK = 2e6  # of CPU devices, for each layer
LAUNCH_WORK = 5e7  # an accelerator's least for a layer, by reasoning and not measured
COMPILE_SECONDS_PER_LAYER = 0.12
# For a CPU device's share of a batch. Every device repeats the work on the weights, and they meet
# at each batch norm, so with less than this one device with all the threads is quicker.
FEWEST_IMAGES, LEAST_WORK, WORK_OVER_WEIGHTS = 8, 5e7, 1.5


class Cost(NamedTuple):
    work: float
    memory: int


_lay_out = functools.lru_cache(maxsize=64)(lay_out)


def layout_of(candidate: Candidate, data: Dataset) -> Layout:
    return _lay_out(candidate.architecture, (*candidate.image_size, data.shape[-1]), data.classes)


def trained_part(candidate: Candidate, data: Dataset) -> Layout:
    """The layers after its frozen blocks."""
    frozen = len(first_blocks(candidate.architecture.body.parts, candidate.recipe.frozen))
    *body, head = layout_of(candidate, data).layers
    return Layout((*(x for x in body if int(x.path.split(".")[1]) >= frozen), head))


def misfit(candidate: Candidate, data: Dataset) -> str | None:
    """The reason why the network does not suit the images' shape, if it does not."""
    try:
        layout_of(candidate, data)
    except InputError as error:
        return str(error)
    return None


def step_work(candidate: Candidate, data: Dataset) -> float:
    """Proportional to a step's time. A kernel's size hardly matters to the tuned engine."""
    return sum(_works(candidate, data))


def shared_step_work(candidate: Candidate, data: Dataset, devices: int, is_cpu: bool) -> float:
    """What each device does in a step, of up to `devices`, with the time that it only waits."""
    on_images, on_weights = _works(candidate, data)
    layers = len(layout_of(candidate, data).layers)
    if not is_cpu:
        return max(on_images / devices + on_weights, LAUNCH_WORK * layers)
    used = cpu_devices(candidate, data, devices) if devices > 1 else 1
    return on_images / used + on_weights + MEETING_WORK * layers * (used > 1)


def _works(candidate: Candidate, data: Dataset) -> tuple[float, float]:
    """That on a batch's images, and that on the weights, which every device repeats."""
    layout, recipe = layout_of(candidate, data), candidate.recipe
    per_image, on_weights = (
        WORK_PER_VALUE * math.prod(data.shape),
        WORK_PER_WEIGHT * layout.parameters,
    )
    for _, layer, source, output in layout.layers:
        if isinstance(layer, Conv):
            mixing = source[-1] * output[-1] + WORK_PER_CHANNEL * (source[-1] + output[-1])
            share = FROZEN_SHARE if layer.init == "whitening" else 1
            per_image += share * math.prod(output[:2]) * mixing
            if recipe.optimizer == "muon":
                on_weights += MUON_WORK * layer.kernel**2 * source[-1] * output[-1] ** 2
    return per_image * recipe.batch_size, on_weights


def backbone_scoring_work(candidate: Candidate, data: Dataset) -> float:
    """For one image."""
    pixels = math.prod(candidate.architecture.working_size(data.shape))
    return WORK_PER_FLOP * layout_of(candidate, data).flops + WORK_PER_PIXEL * pixels


def backbone_step_work(candidate: Candidate, data: Dataset, devices: int = 1) -> float:
    trained, recipe = trained_part(candidate, data), candidate.recipe
    per_image = backbone_scoring_work(candidate, data) + 2 * WORK_PER_FLOP * trained.flops
    work = per_image * recipe.batch_size / devices + WORK_PER_TUNED_WEIGHT * trained.parameters
    if recipe.optimizer == "muon":
        filters = (weight.shape for weight in trained.weights.values() if weight.shape[3:])
        work += MUON_WORK * sum(math.prod(shape) * shape[3] for shape in filters)
    return work


def cpu_devices(candidate: Candidate, data: Dataset, most: int) -> int:
    """How many CPU devices should share each batch."""
    size = candidate.recipe.batch_size
    on_images, weights = _works(candidate, data)
    least_share = max(LEAST_WORK, WORK_OVER_WEIGHTS * weights)
    worthwhile = on_images / least_share
    limit = max(int(min(most, size / FEWEST_IMAGES, worthwhile)), 1)
    return max(count for count in range(1, limit + 1) if size % count == 0)


def cold_seconds(result: Result, candidate: Candidate, data: Dataset) -> float:
    """What a trial would have taken with its network in no cache. One hit is the schedule's."""
    return result.seconds + compiling_seconds(candidate, data) * (result.cached_programs > 1)


def compiling_seconds(candidate: Candidate, data: Dataset) -> float:
    return COMPILE_SECONDS_PER_LAYER * len(layout_of(candidate, data).layers)


def training_bytes(candidate: Candidate, data: Dataset) -> int:
    """Weights with their gradients, moments and copies, and activations with their gradients."""
    layout, trained = layout_of(candidate, data), trained_part(candidate, data)
    largest = max(math.prod(placed.output) for placed in layout.layers)
    values = max(trained.activations, 3 * largest * bool(candidate.recipe.frozen))
    weights = 3 * layout.parameters + 5 * trained.parameters
    return 4 * (weights + 2 * values * candidate.recipe.batch_size)


def cost_of(trial: Trial, data: Dataset) -> Cost:
    candidate = trial.candidate
    return Cost(trial.steps * step_work(candidate, data), training_bytes(candidate, data))


def too_large(needed: int, memory: int) -> str | None:
    """The reason why a training cannot fit, if it cannot."""
    if needed <= memory:
        return None
    return f"it needs about {needed / 2**30:.1f} GiB of memory, and there are {memory / 2**30:.1f}"
