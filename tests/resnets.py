"""Made-up ResNet weights under timm's names, and a plain forward pass through such weights."""

import numpy as np
import safetensors.numpy
from jax import lax


def made_up_state(stages=(1, 1, 1, 1), has_bottlenecks=False, seed=0):
    rng, state = np.random.default_rng(seed), {}

    def add(conv, norm, inputs, outputs, side):
        shape = outputs, inputs, side, side
        state[f"{conv}.weight"] = rng.standard_normal(shape, "f") / (inputs * side * side) ** 0.5
        for name, middle in ("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1):
            state[f"{norm}.{name}"] = rng.uniform(middle - 0.3, middle + 0.3, outputs).astype("f")
        state[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", 3, inputs := 64, 7)
    for stage, blocks in enumerate(stages):
        width = 64 * 2**stage
        layers = [(width, 1), (width, 3), (4 * width, 1)] if has_bottlenecks else [(width, 3)] * 2
        for block in range(blocks):
            name, outputs = f"layer{stage + 1}.{block}", layers[-1][0]
            if inputs != outputs:
                add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1)
            for place, (outputs, side) in enumerate(layers, 1):
                add(f"{name}.conv{place}", f"{name}.bn{place}", inputs, outputs, side)
                inputs = outputs
    return state | {"fc.weight": np.zeros((9, inputs), "f"), "fc.bias": np.zeros(9, "f")}


def write(folder, state):
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(state, folder / "model.safetensors")
    return str(folder)


STATISTICS = "running_mean", "running_var", "weight", "bias"


def plain_layer(x, kernel, statistics, stride):
    padding = [(kernel.shape[2] // 2,) * 2] * 2
    x = np.asarray(lax.conv_with_general_padding(x, kernel, (stride, stride), padding, None, None))
    mean, variance, scale, bias = (array[:, None, None] for array in statistics)
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias


def torch_layer(x, kernel, statistics, stride):
    import torch
    from torch.nn.functional import batch_norm, conv2d

    x = conv2d(torch.tensor(x), torch.tensor(kernel), None, stride, kernel.shape[2] // 2)
    return batch_norm(x, *map(torch.tensor, statistics)).numpy()


def reference_features(state, images, compute=plain_layer):
    def layer(x, conv, norm, stride):
        statistics = [state[f"{norm}.{name}"] for name in STATISTICS]
        return compute(x, state[f"{conv}.weight"], statistics, stride)

    x = layer(images.transpose(0, 3, 1, 2), "conv1", "bn1", 2).clip(0)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    x = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))
    for name in sorted({key[:8] for key in state if key.startswith("layer")}):
        stride = 2 if name.endswith(".0") and name != "layer1.0" else 1
        count = 2 + (f"{name}.conv3.weight" in state)
        y = x
        for place in range(1, count + 1):
            own = stride if place == count - 1 else 1
            y = layer(y.clip(0), f"{name}.conv{place}", f"{name}.bn{place}", own)
        if f"{name}.downsample.0.weight" in state:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + y).clip(0)
    return x.transpose(0, 2, 3, 1)
