"""From each kind of source to one `Dataset`."""

from nas_jax.data.dataset import Dataset, PixelScale, fingerprints
from nas_jax.data.labels import encode
from nas_jax.data.pixels import as_images
from nas_jax.data.sources import Given, Source, read
from nas_jax.data.splits import split

__all__ = [
    "Dataset",
    "Given",
    "PixelScale",
    "Source",
    "as_images",
    "encode",
    "fingerprints",
    "read",
    "split",
]
