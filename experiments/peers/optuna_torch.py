"""What a skilled user would do in place of nas_jax: Optuna's TPE with pruning, over PyTorch CNNs.

    python -m experiments.peers.optuna_torch DATA.npz SECONDS [SEED]

Half of the time goes to the search and the rest to training the winner on all the training images.
Every training is cut to its time slot and has a one-cycle schedule, so efficient networks win.
"""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import optuna
import torch
from torch import nn

from experiments.peers.common import Split, accuracy, begin, channels_last, load, shifted

SEARCH_SHARE = 0.5
SLOTS = 20  # unpruned trials that fit in the search's share
CHECKS = 3  # validations per trial, at which it may be pruned


def suggest(trial: optuna.Trial) -> dict[str, Any]:
    return {
        "blocks": trial.suggest_int("blocks", 2, 4),
        "convs": trial.suggest_int("convs", 1, 2),
        "width": trial.suggest_categorical("width", [16, 24, 32, 48, 64]),
        "kernel": trial.suggest_categorical("kernel", [3, 5]),
        "rate": trial.suggest_float("rate", 5e-4, 1e-2, log=True),
        "batch": trial.suggest_categorical("batch", [32, 64, 128]),
        "flip": trial.suggest_categorical("flip", [False, True]),
        "shift": trial.suggest_categorical("shift", [0, 2, 4]),
    }


def build(config: dict[str, Any], shape: torch.Size, classes: int) -> nn.Module:
    channels, height, width = shape
    layers: list[nn.Module] = []
    for block in range(config["blocks"]):
        out = min(256, config["width"] << block)
        for _ in range(config["convs"]):
            conv = nn.Conv2d(channels, out, config["kernel"], padding="same", bias=False)
            layers += [conv, nn.BatchNorm2d(out), nn.ReLU(inplace=True)]
            channels = out
        layers.append(nn.MaxPool2d(2))
        height, width = height // 2, width // 2
    head = [nn.Flatten(), nn.Dropout(0.2), nn.Linear(channels * height * width, classes)]
    return channels_last(nn.Sequential(*layers, *head))


def fit(config: dict[str, Any], train: Split, seconds: float, checks: int) -> Iterator[nn.Module]:
    """Trains for `seconds`, and yields the model `checks` times along the way."""
    images, labels = train
    model = build(config, images.shape[1:], int(labels.max()) + 1)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    spent, done = 0.0, 0
    while True:
        for rows in torch.randperm(len(images)).split(config["batch"]):
            if len(rows) < 2:
                continue
            began, progress = time.monotonic(), spent / seconds
            scale = min(0.1 + progress / 0.15, (1 - progress) / 0.85, 1)
            optimizer.param_groups[0]["lr"] = config["rate"] * scale
            x = shifted(images[rows], config["shift"])
            if config["flip"]:
                x[::2] = x[::2].flip(3)
            x = x.contiguous(memory_format=torch.channels_last)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels[rows], label_smoothing=0.1).backward()
            optimizer.step()
            spent += time.monotonic() - began
            if spent >= seconds * (done + 1) / checks:
                done += 1
                yield model
                if done == checks:
                    return


def main(path: str, budget: float, seed: int) -> None:
    started = begin()
    torch.manual_seed(seed)
    whole, test = load(path, seed)
    held = min(2000, len(whole[0]) // 6)
    valid, train = (whole[0][:held], whole[1][:held]), (whole[0][held:], whole[1][held:])

    def objective(trial: optuna.Trial) -> float:
        slot = budget * SEARCH_SHARE / SLOTS
        for step, model in enumerate(fit(suggest(trial), train, slot, CHECKS), 1):
            score = accuracy(model, valid)
            trial.report(score, step)
            if step < CHECKS and trial.should_prune():
                raise optuna.TrialPruned
        return score

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=8),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
    )
    study.optimize(objective, timeout=budget * SEARCH_SHARE)
    left = 0.98 * budget - (time.monotonic() - started)
    (model,) = fit(study.best_params, whole, left, 1)
    result = {
        "test_accuracy": round(accuracy(model, test), 4),
        "seconds": round(time.monotonic() - started),
        "trials": len(study.trials),
        "parameters": sum(p.numel() for p in model.parameters()),
        "best": study.best_params,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 0)
