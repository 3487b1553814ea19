"""From each kind of source to one `Dataset`."""

from nas_jax.data.dataset import Dataset, PixelScale, fingerprints
from nas_jax.data.given import Given
from nas_jax.data.inspection import Inspection, inspect
from nas_jax.data.labels import encode
from nas_jax.data.notes import Note, require_sound
from nas_jax.data.pixels import as_images
from nas_jax.data.reading import read
from nas_jax.data.sources import Source, is_on_disk
from nas_jax.data.splits import split
from nas_jax.data.streaming import Chunk, Form, stream

__all__ = [
    "Chunk",
    "Dataset",
    "Form",
    "Given",
    "Inspection",
    "Note",
    "PixelScale",
    "Source",
    "as_images",
    "encode",
    "fingerprints",
    "inspect",
    "is_on_disk",
    "read",
    "require_sound",
    "split",
    "stream",
]
