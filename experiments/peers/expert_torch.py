"""What an expert would do in place of searching: one fixed network and a speedrun recipe.

    python -m experiments.peers.expert_torch DATA.npz SECONDS [SEED [no-flip]]

The ideas are airbench's (Keller Jordan): a frozen whitening stem, identity initialisation, pooling
before normalisation, Muon on the filters, flips that alternate by epoch, small shifts and linear
decay. There is no test-time augmentation. Pass no-flip for digits and text.
"""

import json
import sys
import time

import torch
from torch import nn

from experiments.peers.common import accuracy, begin, channels_last, load, shifted

BATCH, FILTER_RATE, OTHER_RATE, MOMENTUM = 128, 0.08, 4e-3, 0.7


def whitening_stem(images: torch.Tensor) -> nn.Conv2d:
    channels = images.shape[1]
    patches = nn.functional.unfold(images[:2000], 2).transpose(1, 2).flatten(0, 1)
    values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (vectors / (values + 5e-4).sqrt()).T.reshape(-1, channels, 2, 2)
    stem = nn.Conv2d(channels, 2 * len(filters), 2, bias=False).requires_grad_(False)
    stem.weight.copy_(torch.cat([filters, -filters]))
    return stem


def identity_conv(inputs: int, outputs: int) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(conv.weight.data[:inputs])
    return conv


def build(images: torch.Tensor, classes: int, seconds: float) -> nn.Module:
    stem = whitening_stem(images)
    layers, inputs = [stem, nn.ReLU()], stem.out_channels
    for width in 32, (64 if seconds < 200 else 96), 128:
        layers += [
            identity_conv(inputs, width),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(width, momentum=0.3),
            nn.GELU(),
        ]
        layers += [identity_conv(width, width), nn.BatchNorm2d(width, momentum=0.3), nn.GELU()]
        inputs = width
    head = [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)]
    return channels_last(nn.Sequential(*layers, *head))


@torch.no_grad()
def muon_step(filters: torch.Tensor, velocity: torch.Tensor, rate: float) -> None:
    assert filters.grad is not None
    velocity.mul_(MOMENTUM).add_(filters.grad)
    step = (filters.grad + MOMENTUM * velocity).reshape(len(filters), -1)
    step /= step.norm() + 1e-7
    for _ in range(3):  # Newton-Schulz, towards the nearest orthogonal matrix
        gram = step @ step.T
        step = 3.4445 * step + (2.0315 * gram @ gram - 4.775 * gram) @ step
    filters.mul_(len(filters) ** 0.5 / filters.norm()).sub_(step.view(filters.shape), alpha=rate)


def main(path: str, budget: float, seed: int, flip: bool) -> None:
    started = begin()
    torch.manual_seed(seed)
    (images, labels), test = load(path, seed)
    model = build(images, int(labels.max()) + 1, budget)
    velocities = {
        p: torch.zeros_like(p) for p in model.parameters() if p.ndim == 4 and p.requires_grad
    }
    adam = torch.optim.Adam([p for p in model.parameters() if p.ndim < 4], fused=True)
    began, deadline = time.monotonic(), started + 0.97 * budget
    flipped, seen = torch.rand(len(images)) < 0.5, 0
    while time.monotonic() < deadline:
        flipped = ~flipped
        for rows in torch.randperm(len(images)).split(BATCH):
            left = (deadline - time.monotonic()) / (deadline - began)
            if left <= 0 or len(rows) < BATCH // 2:
                break
            x = shifted(images[rows], round(images.shape[3] / 16))
            if flip:
                x = torch.where(flipped[rows].view(-1, 1, 1, 1), x.flip(3), x)
            model.zero_grad()
            logits = model(x.contiguous(memory_format=torch.channels_last))
            nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
            adam.param_groups[0]["lr"] = OTHER_RATE * left
            adam.step()
            for filters, velocity in velocities.items():
                muon_step(filters, velocity, FILTER_RATE * left)
            seen += len(rows)
    score = round(accuracy(model, test), 4)
    seconds, epochs = round(time.monotonic() - started), round(seen / len(images), 1)
    print(json.dumps({"test_accuracy": score, "seconds": seconds, "epochs": epochs}))


if __name__ == "__main__":
    main(
        sys.argv[1],
        float(sys.argv[2]),
        int(sys.argv[3]) if len(sys.argv) > 3 else 0,
        "no-flip" not in sys.argv,
    )
