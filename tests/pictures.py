"""Image files for the tests, and the real ones where a checkout has them beside it."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nas_jax.data import read, split

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.exists(), reason="no shared/data beside the clone"
)


def picture(seed, shade=128, shape=(8, 8, 3)):
    return np.random.default_rng(seed).integers(shade - 40, shade + 40, shape).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **{"format": None if path.suffix else "PNG"} | options)
    return path


def write_set(root, layout="{label}/{number:02}.png", classes=("cat", "dog"), count=10, seed=0):
    """Classes differ in brightness. Returns each file's path from `root`, and its label."""
    rows = []
    for place, label in enumerate(classes):
        for number in range(count):
            name = layout.format(label=label, number=number, serial=place * count + number)
            shade = 45 + 165 * place // max(len(classes) - 1, 1)
            save(root / name, picture([seed, place, number], shade))
            rows.append((name, label))
    return rows


def load(source, seed=0, **options):
    return split(read(source, **options), seed, lambda _: None)
