"""One-dimensional convolution with few multiplications, as three constant matrices.

Every algorithm here has the form ``outputs @ ((inputs @ x) * (taps @ w))``. Padding, tiling,
stride and cropping are folded into the matrices, so a program that uses them holds no slice.

>>> import numpy as np
>>> form = toom_cook(size=4, kernel=3, padding=(1, 1), stride=1, tile=4)
>>> x, w = np.array([1.0, 2.0, 3.0, 4.0]), np.array([1.0, 0.0, -1.0])
>>> (form.outputs @ ((form.inputs @ x) * (form.taps @ w))).round(6).tolist()
[-2.0, -2.0, -2.0, 3.0]
"""

from typing import NamedTuple

import numpy as np

Edges = tuple[tuple[int, int], tuple[int, int]]

# Beyond these the interpolation loses more than float32 can spare.
REAL_POINTS = (0.0, np.inf, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 1.5)


class Bilinear(NamedTuple):
    """Products are ordered by point and then by tile; the tiles of one point share its taps."""

    inputs: np.ndarray  # (points * tiles, input size)
    taps: np.ndarray  # (points, kernel)
    outputs: np.ndarray  # (output size, points * tiles)

    @property
    def points(self) -> int:
        return len(self.taps)

    @property
    def products(self) -> int:
        return len(self.inputs)


def toom_cook(size: int, kernel: int, padding: tuple[int, int], stride: int, tile: int) -> Bilinear:
    """Winograd's minimal filtering: `tile + kernel - 1` products for each `tile` outputs."""
    span = tile + kernel - 1

    def powers(terms: int) -> np.ndarray:
        rows = [
            np.eye(terms)[-1] if point == np.inf else point ** np.arange(terms)
            for point in REAL_POINTS[:span]
        ]
        return np.array(rows)

    return _tiled(powers(tile), powers(kernel), span, size, padding, stride)


def fourier(size: int, kernel: int, padding: tuple[int, int], stride: int, tile: int) -> Bilinear:
    """A real DFT of each tile, with three real products for each complex one."""
    period = tile + kernel - 1
    if tile == size + sum(padding) - kernel + 1:
        period = size + max(padding)  # a lone tile wraps round, so both ends share their zeros

    def waves(terms: int) -> np.ndarray:
        rows = []
        for frequency in range(period // 2 + 1):
            angles = 2 * np.pi * frequency * np.arange(terms) / period
            is_real = 2 * frequency % period == 0
            # Three phases a third of a turn apart treat every direction alike, which rounds best.
            rows += [np.cos(angles + 2 * np.pi * third / 3) for third in range(1 if is_real else 3)]
        return np.array(rows)

    return _tiled(waves(tile), waves(kernel), period, size, padding, stride)


def _tiled(
    at_outputs: np.ndarray,
    at_taps: np.ndarray,
    period: int,
    size: int,
    padding: tuple[int, int],
    stride: int,
) -> Bilinear:
    """Completes an algorithm from the values of the output and tap polynomials at its points."""
    (points, tile), kernel = at_outputs.shape, at_taps.shape[1]
    # Output i and tap j meet input i + j: solve for the input transform that makes this so.
    pairs = (at_outputs[:, :, None] * at_taps[:, None, :]).reshape(points, -1)
    meetings = np.add.outer(np.arange(tile), np.arange(kernel)).ravel() % period
    at_inputs = np.linalg.lstsq(pairs.T, np.eye(period)[meetings], rcond=None)[0]
    at_inputs[np.abs(at_inputs) < 1e-10] = 0

    length = size + sum(padding) - kernel + 1
    tiles = -(-length // tile)
    inputs, outputs = np.zeros((points, tiles, size)), np.zeros((tiles, tile, points, tiles))
    for index in range(tiles):
        places = np.arange(size) + padding[0] - index * tile
        seen = (places >= 0) & (places < tile + kernel - 1)
        inputs[:, index, seen] = at_inputs[:, places[seen] % period]
        outputs[index, :, :, index] = at_outputs.T
    outputs = outputs.reshape(tiles * tile, points * tiles)[:length:stride]
    return Bilinear(inputs.reshape(points * tiles, size), at_taps, outputs)
