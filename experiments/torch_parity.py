"""One small ResNet with the capsule head, trained by the paper's recipe here and in PyTorch.

    python -m experiments.torch_parity --datasets=cifar10 --seeds=5

Needs the `experiments` and `torch` extras, and about three minutes on two cores. Our side is a row
of `capsule_paper`'s pairings, which is not trained again if it is in the same workdir. The means
are expected to differ by less than the seeds do.
"""

import math

import numpy as np
import torch

from experiments import capsule_paper, papers
from experiments.inputs import load
from experiments.outputs import write_table
from experiments.papers import Data
from experiments.twin import Twin
from nas_jax.architecture import Architecture, Capsule
from nas_jax.runs.training import PAPER_RECIPE, read_architecture

JOB = capsule_paper.JOBS["pairings"][0]


def twin_error(data: Data, seed: int) -> float:
    dataset, size = load(data.arrays), PAPER_RECIPE.batch_size
    body = read_architecture(capsule_paper.network_of(JOB)).body
    twin = Twin.of(Architecture(body, Capsule(JOB.dimension)), PAPER_RECIPE, dataset, seed)
    # PyTorch wants a whole first cycle, so the schedule counts in the paper's epochs.
    restarts = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(
        twin.optimizer, JOB.first_cycle, JOB.cycle_growth
    )
    epochs, count = JOB.epochs * capsule_paper.share(), len(dataset.train)
    steps = math.ceil(epochs * count / size)
    order = torch.cat([torch.randperm(count) for _ in range(math.ceil(steps * size / count))])
    for step, places in enumerate(order.split(size)[:steps]):
        restarts.step(step * size / count / capsule_paper.share())
        twin.step(torch.tensor(dataset.train)[places], crop_and_flip=True)
    return 100 * (1 - twin.accuracy(dataset.images[dataset.test], dataset.labels[dataset.test]))


def main() -> None:
    data, seeds = (
        papers.chosen_data(["cifar10"], capsule_paper.CPU_IMAGES)[0],
        papers.chosen_seeds(3),
    )
    errors = {
        "nas_jax": [
            papers.error_of(outcome)
            for outcome in papers.side_by_side(capsule_paper.train, [(data, JOB, x) for x in seeds])
        ],
        "PyTorch": [twin_error(data, seed) for seed in seeds],
    }
    rows = [
        {
            "side": side,
            **capsule_paper.row_of(data, JOB, found),
            "deviation": f"{np.std(found, ddof=1):.2f}",
        }
        for side, found in errors.items()
    ]
    write_table(papers.workdir("capsule_paper") / "parity", rows)


if __name__ == "__main__":
    papers.run(main)
