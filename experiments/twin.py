"""The PyTorch twin, trained and scored as a PyTorch user would, with none of our code.

Run with a folder that `contests.py` has filled, this is the peer's whole process. It then imports
neither JAX nor nas_jax. Several such processes share out the folder's jobs.
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from nas_jax.architecture import Architecture, Recipe
    from nas_jax.data import Dataset

SCORED_PIXELS = 2**15  # in a batch on a CPU, where larger ones leave the cache
OPTIMIZERS: dict[str, Any] = {
    "adam": functools.partial(torch.optim.Adam, fused=True),
    "adamax": functools.partial(torch.optim.Adamax, foreach=True),
    "rmsprop": functools.partial(torch.optim.RMSprop, foreach=True),
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9, fused=True),
    "nesterov": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True, fused=True),
}


class Twin:
    """Channels-last, with a fused optimiser. On a GPU it uses bfloat16."""

    def __init__(
        self, source: str, weights: Mapping[str, np.ndarray], moments: Any, device: str = "cpu"
    ) -> None:
        names: dict[str, Any] = {}
        exec(source, names)
        self.model, self._device = names["build"](), device
        self.model.load_state_dict({k: torch.from_numpy(w) for k, w in weights.items()})
        self.model.to(device, memory_format=torch.channels_last)
        self._mean, self._deviation = torch.tensor(np.array(moments, np.float32), device=device)

    @classmethod
    def of(
        cls,
        architecture: Architecture,
        recipe: Recipe,
        data: Dataset,
        seed: int,
        device: str = "cpu",
    ) -> Twin:
        """Ready to train, from the weights that ours starts with."""
        from experiments.contests import starting_point

        torch.manual_seed(seed)
        torch.backends.cudnn.benchmark = True
        twin = cls(*starting_point(architecture, data, seed), data.scale.moments, device)
        settings = recipe.optimizer, recipe.learning_rate, recipe.weight_decay
        twin.prepare(np.asarray(data.images), data.labels, *settings)
        return twin

    def prepare(
        self, images: np.ndarray, labels: np.ndarray, name: str, rate: float, decay: float
    ) -> None:
        self._images = torch.from_numpy(np.require(images, requirements="W")).to(self._device)
        self._labels = torch.tensor(labels.astype(int), device=self._device)
        self.optimizer = OPTIMIZERS[name](self.model.parameters(), lr=rate, weight_decay=decay)

    def step(self, rows: torch.Tensor, crop_and_flip: bool = False) -> torch.Tensor:
        images = _cropped_and_flipped(self._images[rows]) if crop_and_flip else self._images[rows]
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self._logits(images), self._labels[rows])
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    @torch.inference_mode()
    def probabilities(self, images: np.ndarray) -> np.ndarray:
        """Ends the training, since it folds each batch norm into the convolution before it."""
        for block in self.model.eval().modules():
            for index in range(1, len(block) if type(block) is torch.nn.Sequential else 0):
                first, second = block[index - 1], block[index]
                if isinstance(first, torch.nn.Conv2d) and isinstance(second, torch.nn.BatchNorm2d):
                    block[index - 1] = torch.nn.utils.fuse_conv_bn_eval(first, second)
                    block[index] = torch.nn.Identity()
        size = max(SCORED_PIXELS // images[0, ..., 0].size, 4) if self._device == "cpu" else 512
        batches = torch.tensor(images, device=self._device).split(size)
        return np.asarray(torch.cat([self._logits(x) for x in batches]).softmax(1).cpu())

    def accuracy(self, images: np.ndarray, labels: np.ndarray) -> float:
        return float(np.mean(self.probabilities(images).argmax(1) == labels))

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self._device, torch.bfloat16, enabled=self._device != "cpu"):
            standard = ((images - self._mean) / self._deviation).permute(0, 3, 1, 2)
            logits: torch.Tensor = self.model(standard)
        return logits.float()


def _cropped_and_flipped(images: torch.Tensor) -> torch.Tensor:
    count, height, width, _ = images.shape
    down, across = round(height / 8), round(width / 8)
    padded = torch.nn.functional.pad(images, (0, 0, across, across, down, down))
    rows = torch.randint(2 * down + 1, (count, 1)) + torch.arange(height)
    columns = torch.randint(2 * across + 1, (count, 1)) + torch.arange(width)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns, columns.flip(1))
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]


def _do(job: Path, data: Mapping[str, np.ndarray], compiles: bool) -> None:
    settings = json.loads((job / "job.json").read_text())
    source, weights = (job / "source.py").read_text(), np.load(job / "weights.npz")
    twin = Twin(source, weights, settings["moments"], settings["device"])
    if not settings["rates"]:
        chances = twin.probabilities(data["x_test"])
        print("image,label,probability")
        print(*(f"{i},{x.argmax()},{x.max():.6f}" for i, x in enumerate(chances)), sep="\n")
        return
    twin.prepare(data["x_train"], data["y_train"], settings["optimizer"], 1, settings["decay"])
    eager = twin.model
    twin.model = torch.compile(eager) if compiles else eager
    batches = torch.from_numpy(np.load(job / "rows.npy")).to(settings["device"])
    for rows, rate in zip(batches, settings["rates"], strict=True):
        twin.optimizer.param_groups[0]["lr"] = rate
        twin.step(rows)
    twin.model = eager
    if "test" in settings["splits"]:
        torch.save(eager.state_dict(), job / "model.pt")
    scores = {s: twin.accuracy(data[f"x_{s}"], data[f"y_{s}"]) for s in settings["splits"]}
    (job / "scores.json").write_text(json.dumps(scores))


def main(data_file: str, folder: str, mode: str) -> None:
    torch.backends.cudnn.benchmark = mode != "untuned"
    data = dict(np.load(data_file))
    for job in sorted(Path(folder).iterdir()):
        try:
            (job / f"taken-{mode}").mkdir()
        except FileExistsError:
            continue
        _do(job, data, mode == "compiled")


if __name__ == "__main__":
    main(*sys.argv[1:])
