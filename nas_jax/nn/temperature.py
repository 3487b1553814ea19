"""Temperature scaling (Guo and others, 2017), which calibrates probabilities and keeps labels."""

import numpy as np

BISECTIONS = 12


def probabilities_at(temperature: float, scores: np.ndarray) -> np.ndarray:
    """From logits or log probabilities, a row for each image."""
    powers = np.exp((scores - scores.max(1, keepdims=True)) / temperature)
    probabilities: np.ndarray = powers / powers.sum(1, keepdims=True)
    return probabilities


def loss_at(
    temperature: float, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> float:
    """Cross-entropy. `targets` holds each image's score for its true class."""
    of_the_best = -np.log(probabilities_at(temperature, scores).max(1), dtype=float)
    return float(np.average(of_the_best + (scores.max(1) - targets) / temperature, weights=weights))


def best_temperature(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, limit: float
) -> float:
    """From 1 / `limit` to `limit`. At the least loss, the expected score is the true class's."""
    low, high = 1 / limit, limit
    for _ in range(BISECTIONS):
        middle = (low * high) ** 0.5
        expected = (probabilities_at(middle, scores) * scores).sum(1)
        is_too_sure = np.average(expected - targets, weights=weights) > 0
        low, high = (middle, high) if is_too_sure else (low, middle)
    return float((low * high) ** 0.5)
