"""The physics of gravitational search (Rashedi, Nezamabadi-pour and Saryazdi, 2009)."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

GravitySchedule = Literal["logarithmic", "linear", "constant"]


def masses(losses: ArrayLike) -> np.ndarray:
    """M_i is proportional to (worst - L_i) / (worst - best). A failure weighs nothing.

    >>> (9 * masses([0.2, 0.4, 0.6, 1.0, math.inf])).round(6).tolist()
    [4.0, 3.0, 2.0, 0.0, 0.0]
    """
    values = np.asarray(losses, float)
    is_sound = np.isfinite(values)
    weights = np.where(is_sound, values[is_sound].max(initial=-math.inf) - np.nan_to_num(values), 0)
    if not weights.any():
        weights = is_sound.astype(float)
    return weights / (weights.sum() or 1)


def gravity(
    share: float,
    schedule: GravitySchedule = "logarithmic",
    highest: float = 1.5,
    lowest: float = 0.15,
    alpha: float = 20.0,
) -> float:
    """G at t / T = `share`. It falls by ln(1 + alpha * t / T) / ln(1 + alpha) of its range.

    >>> round(gravity(5 / 20), 6)
    0.705499
    """
    share = min(share, 1.0)
    fall = {
        "logarithmic": math.log1p(alpha * share) / math.log1p(alpha),
        "linear": share,
        "constant": 0.0,
    }[schedule]
    return highest - (highest - lowest) * fall


def minimize(
    loss: Callable[[np.ndarray], float],
    low: np.ndarray,
    high: np.ndarray,
    rng: np.random.Generator,
    agents: int = 30,
    iterations: int = 500,
) -> tuple[np.ndarray, float]:
    """Continuous GSA within a box. Returns the best position seen and its loss."""
    positions = rng.uniform(low, high, (agents, len(low)))
    speeds = np.zeros_like(positions)
    best = positions[0], math.inf
    for share in np.arange(iterations) / iterations:
        losses = np.array([loss(position) for position in positions])
        order = np.argsort(losses)
        if losses[order[0]] < best[1]:
            best = positions[order[0]], float(losses[order[0]])
        heaviest = order[: max(round(agents * (1 - 0.98 * share)), 1)]
        offsets = positions[heaviest] - positions[:, None]
        directions = offsets / (np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-12)
        pulls = rng.random(offsets.shape) * masses(losses)[heaviest, None] * directions
        speeds = rng.random(speeds.shape) * speeds + 100 * math.exp(-20 * share) * pulls.sum(1)
        positions = np.clip(positions + speeds, low, high)
    return best
