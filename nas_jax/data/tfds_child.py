"""The child process that prepares a TFDS data set if need be, and writes it out as arrays."""

import difflib
import importlib.util
import io
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from absl import logging
from PIL import Image

from nas_jax.data.pixels import Size, fit
from nas_jax.errors import InputError

SPLITS = {"train": "train", "validation": "val", "valid": "val", "val": "val", "test": "test"}
RECORDS_PER_READ = 1024
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def arrays_of(name: str, size: Size) -> dict[str, Any]:
    # Were this not the default, TFDS would ask Google Cloud Storage, and stall when offline.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    builder = _builder(name)
    features = builder.info.features
    keys = builder.info.supervised_keys or ("image", "label")
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    if len(keys) != 2 or not all(
        isinstance(key, str) and key in features and isinstance(features[key], kind)
        for key, kind in zip(keys, kinds, strict=True)
    ):
        raise InputError(f"the TFDS data set {name} is not one of images with one label each")
    if not builder.is_prepared():
        _prepare(builder)

    arrays: dict[str, Any] = {"class_names": builder.info.features[keys[1]].names}
    for theirs in sorted(builder.info.splits.keys() & SPLITS.keys()):
        images: Any = None
        labels: list[int] = []
        count = builder.info.splits[theirs].num_examples
        for example in _examples(builder, theirs, keys):
            if example[keys[1]] < 0:  # a benchmark's hidden test labels are -1
                continue
            image = fit(example[keys[0]], size) if size[0] else example[keys[0]]
            if images is None:  # in a file, since memory may not hold them
                with tempfile.TemporaryFile() as file:
                    images = np.memmap(file, image.dtype, "w+", shape=(count, *image.shape))
            if image.shape != images.shape[1:]:
                raise InputError(f"the images of {name} differ in size; set image_size")
            images[len(labels)] = image
            labels.append(example[keys[1]])
        if labels:
            arrays |= {f"x_{SPLITS[theirs]}": images[: len(labels)], f"y_{SPLITS[theirs]}": labels}
    return arrays


def _builder(name: str) -> Any:
    try:
        return tfds.builder(name)
    except tfds.core.DatasetNotFoundError:
        names = ["digits", *tfds.list_builders(with_community_datasets=False)]
        hint = "".join(
            f"; did you mean {near}?" for near in difflib.get_close_matches(name, names, 1)
        )
        raise InputError(f"{name} is not a file, a folder, 'digits' or a TFDS name{hint}") from None
    except (ValueError, AssertionError) as error:  # an unknown configuration or version
        raise InputError(" ".join(str(error).split())) from None


def _prepare(builder: Any) -> None:
    _require_tensorflow(f"to prepare {builder.name} for the first time")
    from tensorflow_datasets.core.download import download_manager, extractor

    faults = download_manager.NonMatchingChecksumError, extractor.ExtractError
    try:
        builder.download_and_prepare(
            file_format="array_record",
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )
    except (OSError, AssertionError, tfds.download.DownloadError, *faults) as error:
        raise InputError(
            f"cannot download {builder.name}: {' '.join(str(error).split())}. Its files can be put "
            f"by hand in {Path(builder.data_dir_root, 'downloads', 'manual')}"
        ) from None


def _examples(builder: Any, split: str, keys: tuple[str, str]) -> Iterator[dict[str, Any]]:
    only = tfds.decode.PartialDecoding(dict.fromkeys(keys, True))
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        # Its NumPy decoder, unlike its other, leaves palettes, alpha and CMYK as they are stored.
        image = builder.info.features[keys[0]]
        mode = MODES.get(image.shape[-1]) if image.np_dtype == np.uint8 else None
        decoders = {keys[0]: tfds.decode.SkipDecoding()} if mode else None
        source = builder.as_data_source(split, decoders=decoders)
        for start in range(0, len(source), RECORDS_PER_READ):
            for x in source.__getitems__(range(start, min(start + RECORDS_PER_READ, len(source)))):
                yield x | {keys[0]: _decoded(x[keys[0]], mode)} if mode else x
    else:
        _require_tensorflow(f"to read {builder.name}, which was prepared as TFRecord files")
        in_order = tfds.ReadConfig(interleave_cycle_length=1)
        yield from tfds.as_numpy(builder.as_dataset(split, decoders=only, read_config=in_order))


def _decoded(content: bytes, mode: str) -> np.ndarray:
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(content)).convert(mode)))


def _require_tensorflow(purpose: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(f"TFDS needs TensorFlow {purpose}: install this package's 'tfds' extra")


def main(name: str, height: str, width: str, output: str, refusal: str) -> None:
    logging.set_verbosity(logging.ERROR)
    try:
        np.savez(output, **arrays_of(name, (int(height), int(width))))
    except InputError as error:
        Path(refusal).write_text(str(error), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
