"""Each file's pixels, against independent decoders and known values."""

import io

import numpy as np
import png
import pytest
import tifffile
from PIL import Image, ImageOps

from nas_jax.data import read
from nas_jax.data.dataset import fingerprints
from nas_jax.data.decoding import decode
from tests.pictures import REAL_DATA, needs_real_data, picture, save

RAMP = np.linspace(0, 4095, 96).round().astype(np.uint16).reshape(8, 12)


def pixels_of(path, size=None):
    content = path.read_bytes()
    return decode(content, size or decode(content, (1, 1)).original_size).pixels


def by_pypng(path):
    """Over white, and from 0 to 1."""
    reader = png.Reader(bytes=path.read_bytes())
    width, height, rows, info = reader.read()
    values = np.array([list(row) for row in rows]).reshape(height, width, -1)
    if "palette" in info and reader.colormap:
        values = np.array([(*colour, 255)[:4] for colour in info["palette"]])[values[..., 0]] / 255
    elif info["alpha"]:
        values = values / (2 ** info["bitdepth"] - 1)
    else:
        is_opaque = (values != info.get("transparent", -1)).any(-1, keepdims=True)
        values = np.dstack([values / (2 ** info["bitdepth"] - 1), is_opaque])
    return values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]


@needs_real_data
def test_every_file_of_the_png_suite_agrees_with_pypng():
    paths = sorted((REAL_DATA / "formats" / "pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        found, expected = pixels_of(path), by_pypng(path)
        white = 65535 if path.stem.endswith("16") else 255
        assert (found.shape, np.iinfo(found.dtype).max) == (expected.shape, white), path.name
        np.testing.assert_allclose(found, white * expected, atol=1, err_msg=path.name)


@needs_real_data
def test_photographs_in_all_eight_orientations_agree_with_libjpeg_turned_by_pillow():
    imagecodecs = pytest.importorskip("imagecodecs")
    paths = sorted((REAL_DATA / "formats" / "exif").glob("*.jpg"))
    upright = Image.fromarray(imagecodecs.jpeg8_decode(paths[0].read_bytes()))
    expected = np.asarray(ImageOps.fit(upright, (80, 64), Image.Resampling.BILINEAR), float)
    assert len(paths) == 8
    for path in paths:  # each has another number drawn on it
        assert np.abs(pixels_of(path, (64, 80)) - expected).mean() < 2, path.name


@needs_real_data
def test_microscope_tiles_agree_with_tifffile():
    paths = sorted((REAL_DATA / "histology_tiles").glob("*/*.tif"))
    assert len(paths) == 24
    for path in paths:
        np.testing.assert_array_equal(pixels_of(path), tifffile.imread(path))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_orientation_is_undone(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    options = {"exif": exif} | ({"lossless": True} if suffix == "webp" else {})
    path = save(tmp_path / f"a.{suffix}", picture(0, shape=(8, 12, 3)), **options)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))
    assert expected.shape[:2] == ((12, 8) if orientation > 4 else (8, 12))
    np.testing.assert_array_equal(pixels_of(path), expected)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[("RGB", suffix) for suffix in ("jpg", "png", "tif", "bmp", "webp", "ppm")],
        *[("RGBA", "png"), ("RGBA", "tif"), ("CMYK", "jpg"), ("CMYK", "tif")],
        *[("P", "png"), ("P", "gif"), ("P", "bmp")],
    ],
)
def test_colours_survive_every_mode(tmp_path, mode, suffix):
    Image.new("RGB", (40, 30), (204, 102, 51)).convert(mode).save(tmp_path / f"a.{suffix}")
    found = pixels_of(tmp_path / f"a.{suffix}", (8, 8))
    np.testing.assert_allclose(found, np.tile([204, 102, 51], (8, 8, 1)), atol=3)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RAMP, {}),
        (RAMP, {"byteorder": ">", "compression": "lzw"}),
        (RAMP.astype(np.int32), {}),
        (RAMP.astype(np.int16) - 2000, {}),
        (RAMP.astype(np.float32) / 4095, {}),
        (np.dstack([RAMP, RAMP // 2, RAMP[::-1]]), {"photometric": "rgb", "compression": "lzw"}),
        (np.dstack([RAMP, RAMP // 2, RAMP[::-1]]), {"photometric": "rgb", "planarconfig": 2}),
    ],
)
def test_a_deep_tiff_keeps_its_values(tmp_path, values, options):
    stored = np.moveaxis(values, -1, 0) if "planarconfig" in options else values
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif"), np.atleast_3d(values))


def test_a_deep_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RAMP, photometric="miniswhite")
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif")[..., 0], 65535 - RAMP)


def test_a_large_jpeg_is_cropped_at_its_centre(tmp_path):
    down, across = np.mgrid[:803, :1205]
    path = save(tmp_path / "a.jpg", np.dstack([down / 4, across / 5, down * 0]).astype(np.uint8))
    expected = ImageOps.fit(Image.open(path), (32, 32), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(pixels_of(path, (32, 32)), np.asarray(expected, int), atol=3)


def test_grey_colour_and_12_bit_files_share_a_set(tmp_path):
    grey = (RAMP / 4095 * 255).round().astype(np.uint8)
    for name, pixels in ("a/1.png", grey), ("a/2.png", np.dstack([grey] * 3)), ("b/3.png", RAMP):
        save(tmp_path / name, pixels)
    images, prints = read(tmp_path).joined()
    assert (images.dtype, images.shape) == (np.uint16, (3, 8, 12, 3))
    np.testing.assert_allclose(images, np.broadcast_to(RAMP[..., None], images.shape), atol=9)
    np.testing.assert_array_equal(prints, fingerprints(images, of_bytes=True))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(20, 30)] * 3, (20, 30)),
        ([(300, 300)] * 3, (128, 128)),
        ([(200, 800)] * 3, (64, 256)),
        ([(70, 90), (100, 75), (400, 500)], (64, 64)),
    ],
)
def test_the_size_suits_the_files(tmp_path, sizes, expected):
    for number, size in enumerate(sizes):
        save(tmp_path / "a" / f"{number}.png", np.zeros(size, np.uint8))
    assert read(tmp_path).images["train"].shape == (3, *expected, 1)
    assert read(tmp_path, 9).images["train"].shape == (3, 9, 9, 1)


def test_the_test_split_has_no_say_in_the_size(tmp_path):
    for name, side in ("train/a/1", 10), ("test/a/1", 20), ("test/a/2", 20):
        save(tmp_path / f"{name}.png", np.zeros((side, side), np.uint8))
    assert read(tmp_path).images["test"].shape == (2, 10, 10, 1)
