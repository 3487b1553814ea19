"""What a run needs to start from a pretrained network, and when it should."""

from collections.abc import Callable

from nas_jax import pretrained
from nas_jax.architecture import (
    Architecture,
    Candidate,
    GlobalPool,
    Recipe,
    Resize,
    Sequence,
    Shape,
)
from nas_jax.data import Dataset
from nas_jax.errors import InputError
from nas_jax.options import RunOptions
from nas_jax.pretrained import Backbone
from nas_jax.searchers.backbone_space import LEARNED_SIDE, SILENT_HEAD, USUAL_SIDE, WARMUP_STEPS
from nas_jax.searchers.choice_space import size_at

RECIPE = Recipe(
    "adamw", 1.5e-3, 32, warmup_steps=WARMUP_STEPS, label_smoothing=0.1, head_rate_factor=10
)
FEWEST_PARAMETERS, FEWEST_FLOPS = 2_800_000, 900_000_000  # three stages of ResNet-18, at 128 pixels
FEW_IMAGES, LEAST_PHOTO_SIDE = 10_000, 32


def backbone_of(options: RunOptions, progress: Callable[[str], None] | None) -> Backbone | None:
    given = options.pretrained
    return pretrained.load(given, progress or (lambda _: None)) if given else None


def whole_network(backbone: Backbone) -> Architecture:
    return Architecture(Sequence((*backbone.parts, GlobalPool())), SILENT_HEAD)


def with_a_size(architecture: Architecture, shape: Shape) -> Architecture:
    """One that suits a pretrained network, unless it opens with a `Resize` of its own."""
    parts = architecture.body.parts
    if parts and isinstance(parts[0], Resize):
        return architecture
    size = size_at(shape, min(max(*shape[:2], USUAL_SIDE), LEARNED_SIDE))
    return Architecture(Sequence((Resize(*size), *parts)), architecture.head)


def require_backbone(candidate: Candidate, backbone: Backbone) -> None:
    """Every ResNet has the same stem, so that alone is no match."""
    blocks, source = backbone.blocks_in(candidate.architecture), backbone.provenance.source
    if blocks < 2:
        raise InputError(
            f"the network does not open with the layers of {source}; give pretrained alone"
        )
    if (frozen := candidate.recipe.frozen) > blocks:
        raise InputError(f"frozen={frozen}: the network has only {blocks} blocks of {source}")


def is_possible(options: RunOptions) -> bool:
    """Whether a run from scratch could have kept enough of a backbone to gain."""
    limits = ("max_params", FEWEST_PARAMETERS), ("max_flops", FEWEST_FLOPS)
    has_room = all((getattr(options, name, None) or least) >= least for name, least in limits)
    return has_room and not (options.pretrained or options.preset)


def advice(data: Dataset) -> str | None:
    """For a run from scratch, if its images are few and look like photographs."""
    is_likely = len(data.train) <= FEW_IMAGES and min(data.image_size) >= LEAST_PHOTO_SIDE
    if not (is_likely and data.shape[-1] <= 3 and not data.is_aligned()):
        return None
    return (
        f"With only {len(data.train):,} training photos, --pretrained=resnet18 is likely to do "
        "better than this run from scratch. It downloads 47 MB"
    )
