"""Opens the workers that a run's options ask for."""

import contextlib
from collections.abc import Callable, Iterator

from nas_jax.options import RunOptions
from nas_jax.runs.launch import Launched, Setup
from nas_jax.runs.pool import Pool
from nas_jax.runs.ray_connection import on_ray


@contextlib.contextmanager
def own_pool(
    first: Launched | None, options: RunOptions, say: Callable[[str], None] | None
) -> Iterator[Pool]:
    """With one worker, which may have been started already."""
    with contextlib.ExitStack() as stack:
        address, platform = options.ray_address, options.platform
        site = stack.enter_context(on_ray(address, platform)) if address else None
        yield stack.enter_context(Pool([first or Setup(platform)], site, say))
