"""Architectures for property tests."""

from nas_jax.architecture import (
    Activation,
    Add,
    Architecture,
    Concat,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Head,
    Norm,
    PadChannels,
    Pool,
    Resize,
    Sequence,
)
from nas_jax.searchers.space import pick

# Between them they use every layer and join, with even, oversized and strided windows.
WHOLE_VOCABULARY = [
    "C6k4 M C5k7 A D0.5 F7",
    "C6k3s2 C7k2s2 Mk2s1 conv(3,kernel=1,bias=true) elu global_pool(kind=max)",
    "conv(5,kernel=5,padding=0,init=he) selu pool(padding=same) C6k6 crelu "
    "pool(kind=average,kernel=2,padding=same) dense(9,bias=true) tanh pad_channels(2)",
    "C6k3 add[ | C6k3 conv(6) norm] relu add[Mk1 pad_channels(2) | conv(8,stride=2)] gelu G",
    "C5k3 concat[ | norm relu conv(4,init=he_out) | pool(stride=1,padding=1)] "
    "[pool(kind=average,padding=1) silu] head(bias=false)",
    "C5k3 " + "add[ | C5k3 conv(5) norm] relu " * 4 + "Mk2 capsule(3)",
    "resize(11,9) conv(8,kernel=2,padding=0,init=whitening) relu conv(9,init=identity) norm G",
]


def random_part(rng, depth=0):
    """Any value of the vocabulary, whether or not it fits an image."""

    def number(highest):
        return int(rng.integers(1, highest + 1))

    if depth < 3 and rng.random() < 0.25:
        join = pick([Sequence, Add, Concat], rng)
        count = number(4) - (join is Sequence)
        return join(tuple(random_part(rng, depth + 1) for _ in range(count)))
    init, bias = pick(["xavier", "xavier", "he", "normal:-0.5:1"], rng), rng.random() < 0.3
    reduction, padding = pick(["max", "average"], rng), pick(["same", "same", 0, 1], rng)
    return pick(
        [
            Conv(number(300), number(7), number(2), padding, bias, init),
            Dense(number(300), bias, init),
            Pool(reduction, 1 + number(3), number(3), padding),
            GlobalPool(reduction),
            Dropout(pick([0.0, 1e-7, 0.25, rng.random()], rng)),
            PadChannels(number(9)),
            Resize(number(30), number(30)),
            Norm(pick([1e-5, 1e-5, 1e-3], rng)),
            Activation(pick(["relu", "relu", "gelu"], rng)),
        ],
        rng,
    )


def random_architecture(rng):
    parts = []
    for _ in range(rng.integers(8)):
        parts += [random_part(rng), *([Norm(), Activation()] if rng.random() < 0.5 else [])]
    return Architecture(Sequence(tuple(parts)), Head(bias=rng.random() < 0.8))
