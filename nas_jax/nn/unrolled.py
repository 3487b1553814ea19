"""Convolution as one matrix product, for GPUs. Maps are (height, width, batch, channels).

cuDNN is quick only once XLA has timed its algorithms, which takes longer than most trials train.
cuBLAS needs no timing. Unrolling the kernel's columns into the input and its rows into the output
moves each number `2 * size` times, where whole patches would move it `size ** 2` times.
"""

import functools

import jax.numpy as jnp
from jax import Array

from nas_jax.nn import convolution
from nas_jax.nn.bilinear import Edges
from nas_jax.nn.convolution import FEW_CHANNELS

ALIGNMENT = 8  # channels; tensor cores read whole groups of 16 bytes


def convolve(x: Array, kernel: Array, stride: int, padding: Edges) -> Array:
    """Cross-correlates `x` with a (size, size, inputs, outputs) kernel."""
    size, _, inputs, outputs = kernel.shape
    windows = functools.partial(convolution.windows, size=size, stride=stride)

    if inputs <= FEW_CHANNELS:
        columns = jnp.concatenate(windows(jnp.pad(x, (*padding, (0, 0), (0, 0))), 1), -1)
        return jnp.concatenate(windows(columns, 0), -1) @ kernel.reshape(-1, outputs)

    more_in, more_out = ((0, -count % ALIGNMENT) for count in (inputs, outputs))
    kernel = jnp.pad(kernel, ((0, 0), (0, 0), more_in, more_out))
    columns = jnp.concatenate(windows(jnp.pad(x, ((0, 0), padding[1], (0, 0), more_in)), 1), -1)
    rows = columns @ kernel.transpose(1, 2, 0, 3).reshape(columns.shape[-1], -1)
    shifted = windows(jnp.pad(rows, (padding[0], (0, 0), (0, 0), (0, 0))), 0)
    starts = range(0, rows.shape[-1], kernel.shape[-1])
    terms = (row[..., at : at + outputs] for row, at in zip(shifted, starts, strict=True))
    return functools.reduce(jnp.add, terms)
