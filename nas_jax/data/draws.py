"""Draws the images, or the whole groups, that are held out.

Both go class by class, since a split stratified as a whole can round a small class down to none.
"""

import numpy as np


def draw_images(
    prints: np.ndarray, labels: np.ndarray, share: float, keep: int, seed: int
) -> np.ndarray:
    """Draws `share` of each class's distinct images: at least one, if that leaves `keep`."""
    distinct, first = np.unique(prints, return_index=True)
    order = np.lexsort((first, labels[first]))
    bounds = np.flatnonzero(np.diff(labels[first][order])) + 1
    drawn, random_state = [distinct[:0]], np.random.RandomState(seed)
    for members in np.split(distinct[order], bounds):
        count = min(max(round(share * len(members)), 1), len(members) - keep)
        if count > 0:
            # As scikit-learn's `train_test_split` draws, which takes a second to import.
            drawn.append(random_state.permutation(members)[:count])
    return np.concatenate(drawn)


def draw_groups(
    groups: np.ndarray, labels: np.ndarray, share: float, keep: int, seed: int
) -> np.ndarray:
    """Draws groups that bring each class near `share`, and leaves each class `keep` groups.

    A class that has none then gets its smallest, if that can be spared.
    """
    if not len(groups):
        return groups
    distinct, members = np.unique(groups, return_inverse=True)
    (owners, classes), counts = np.unique([members, labels], axis=1, return_counts=True)
    starts = np.searchsorted(owners, np.arange(len(distinct) + 1))
    totals, groups_left = np.bincount(labels), np.bincount(classes)
    held, is_drawn = np.zeros(len(totals)), np.zeros(len(distinct), bool)

    def consider(group: int, is_last_resort: bool) -> None:
        own, sizes = (x[starts[group] : starts[group + 1]] for x in (classes, counts))
        before, after = (np.square(x / totals[own] - share) for x in (held[own], held[own] + sizes))
        is_wanted = (held[own] == 0).any() if is_last_resort else after.sum() < before.sum()
        if is_wanted and not is_drawn[group] and (groups_left[own] > keep).all():
            is_drawn[group] = True
            held[own] += sizes
            groups_left[own] -= 1

    order = np.random.RandomState(seed).permutation(len(distinct))
    for group in order:
        consider(group, is_last_resort=False)
    for group in order[np.argsort(np.bincount(members)[order], kind="stable")]:
        consider(group, is_last_resort=True)
    drawn: np.ndarray = distinct[is_drawn]
    return drawn
