"""The compiled training loop: `vmap` over agents, inside `pmap` over devices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from nas_jax.architecture import Architecture
from nas_jax.architecture.recipe import OptimizerName
from nas_jax.nn import Network, Precision, Training, standardize
from nas_jax.nn.compiling import KEPT_PROGRAMS, compiler_options
from nas_jax.nn.sharing import averaged
from nas_jax.training.augmentation import augment
from nas_jax.training.optimizers import optimizer

DEVICE_AXIS = "devices"


class Program(NamedTuple):
    """All that is static. Trainings with equal programs share one compilation."""

    architecture: Architecture
    classes: int
    optimizer: OptimizerName
    has_dropout: bool
    precision: Precision
    agents: int
    devices: int
    size: tuple[int, int]  # that the images are scaled to
    frozen: tuple[str, ...]  # the paths of weights that stay as they start
    frozen_blocks: int

    def trained(self, params: dict[str, Any]) -> dict[str, Any]:
        return {path: array for path, array in params.items() if path not in self.frozen}


class State(NamedTuple):
    params: Any
    batch_stats: Any
    optimizer: Any


class Batches(NamedTuple):
    """Each has the axes (step, example, ...)."""

    pixels: Any  # or their rows, where the images are on the device already
    labels: Any
    noise: Any
    changes: Any  # to each image, or None


class Images(NamedTuple):
    """What is known of all the images."""

    moments: Any
    resident: Any  # their pixels, or None


class Numbers(NamedTuple):
    """Each has one value per step."""

    rate: Any
    weight_decay: Any
    dropout: Any
    novelty: Any
    label_smoothing: Any
    head_rate_factor: Any


def replicate(arrays: Any, devices: int) -> Any:
    """Places arrays as the loop returns them, so that the second call compiles nothing."""
    if devices == 1:
        return jax.device_put(arrays)
    mesh = jax.sharding.Mesh(jax.local_devices()[:devices], (DEVICE_AXIS,))
    return jax.device_put(arrays, jax.NamedSharding(mesh, jax.P()))


@functools.lru_cache(maxsize=KEPT_PROGRAMS)
def training_loop(program: Program) -> Callable[..., tuple[State, Array]]:
    """Returns `loop(state, batches, numbers, images, count) -> (state, summed loss)`.

    It takes the first `count` steps. With several agents, the first three arguments and both
    results gain a leading axis of agents. With several devices, `batches` gains one before that.
    """
    axis = DEVICE_AXIS if program.devices > 1 else None
    architecture = program.architecture.scaled_to(program.size)
    network = Network(
        architecture, program.classes, None, program.precision, axis, program.frozen_blocks
    )

    def step(state: State, batch: Batches, numbers: Numbers, source: Images) -> tuple[State, Array]:
        pixels = batch.pixels if source.resident is None else source.resident[batch.pixels]
        if batch.changes is None:
            images = standardize(pixels, source.moments)
        else:
            images = augment(pixels, source.moments, batch.changes, program.size)
        dropout = numbers.dropout if program.has_dropout else None

        def loss_of(params: Any) -> tuple[Array, Any]:
            logits, changed = network.apply(
                {"params": state.params | params, "batch_stats": state.batch_stats},
                images,
                Training(batch.noise, numbers.novelty, dropout),
                mutable=["batch_stats"],
            )
            # One-hot, since the gradient of a gather is a scatter, which is slow to compile.
            labels = jax.nn.one_hot(batch.labels, program.classes)
            smoothed = optax.smooth_labels(labels, numbers.label_smoothing)
            losses = optax.softmax_cross_entropy(logits, smoothed)
            return losses.mean(), changed["batch_stats"]

        trained = program.trained(state.params)
        (loss, batch_stats), gradients = jax.value_and_grad(loss_of, has_aux=True)(trained)
        if axis:
            loss, gradients = lax.pmean(loss, axis), averaged(gradients, len(images), axis)
        rule = optimizer(program.optimizer, numbers.rate, numbers.weight_decay)
        updates, optimizer_state = rule.update(gradients, state.optimizer, trained)
        for path, update in updates.items():
            if update.ndim == 2 or path.startswith("head."):
                updates[path] = update * numbers.head_rate_factor
        params = state.params | optax.apply_updates(trained, updates)
        return State(params, batch_stats, optimizer_state), loss

    pick = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

    def loop(
        state: State, batches: Batches, numbers: Numbers, images: Images, count: Array
    ) -> tuple[State, Array]:
        def body(index: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
            batch, now = jax.tree.map(lambda steps: pick(steps, index), (batches, numbers))
            state, loss = step(carried[0], batch, now, images)
            return state, carried[1] + loss

        return lax.fori_loop(0, count, body, (state, jnp.zeros((), jnp.float32)))

    mapped = jax.vmap(loop, (0, 0, 0, None, None)) if program.agents > 1 else loop
    if axis:
        devices, in_axes = jax.local_devices()[: program.devices], (None, 0, None, None, None)
        mapped = jax.pmap(mapped, axis, in_axes=in_axes, out_axes=None, devices=devices)
    # Round pmap too, which takes no options itself.
    return jax.jit(mapped, donate_argnums=0, compiler_options=compiler_options(program.devices))
