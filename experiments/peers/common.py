"""What the peers share: their clock, their allocator, and loading, shifting and scoring."""

import ctypes
import time
from typing import Any

import numpy as np
import psutil
import torch
from torch import nn

Split = tuple[torch.Tensor, torch.Tensor]


def begin() -> float:
    """Returns when this process started, on the monotonic clock, so that imports count."""
    for option, value in (-4, 0), (-1, 2**31 - 1), (-8, 1):
        ctypes.CDLL("libc.so.6").mallopt(option, value)  # keeps freed memory: up to 30% faster
    boot = time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
    return float(psutil.Process().create_time() - psutil.boot_time() - boot)


def channels_last(model: Any) -> nn.Module:
    converted: nn.Module = model.to(memory_format=torch.channels_last)
    return converted


def load(path: str, seed: int) -> tuple[Split, Split]:
    data = np.load(path)
    train, labels = data["x_train"], data["y_train"]
    mean, std = train[:2000].mean((0, 1, 2)), train[:2000].std((0, 1, 2))

    def split(x: np.ndarray, y: np.ndarray) -> Split:
        x = (x - mean.astype("f")) / std.astype("f")
        return torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(y.reshape(-1)).long()

    order = np.random.default_rng(seed).permutation(len(train))
    return split(train[order], labels[order]), split(data["x_test"], data["y_test"])


def shifted(images: torch.Tensor, reach: int) -> torch.Tensor:
    """Moves each image by its own offset, of up to `reach` pixels each way."""
    if not reach:
        return images
    padded = nn.functional.pad(images, [reach] * 4, "reflect").permute(0, 2, 3, 1)
    windows = padded.unfold(1, images.shape[2], 1).unfold(2, images.shape[3], 1)
    down, right = torch.randint(2 * reach + 1, (2, len(images)))
    return windows[torch.arange(len(images)), down, right]


@torch.no_grad()
def accuracy(model: nn.Module, split: Split) -> float:
    model.eval()
    predicted = torch.cat([model(x).argmax(1) for x in split[0].split(128)])
    model.train()
    return (predicted == split[1]).float().mean().item()
