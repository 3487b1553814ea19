"""Reads a whole source."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from nas_jax.data.given import SPLITS, Given
from nas_jax.data.labels import in_natural_order, require_few_classes
from nas_jax.data.listing import Listing
from nas_jax.data.loading import USUAL_SIDE, load, suitable_size
from nas_jax.data.notes import Note, problem, quoted
from nas_jax.data.pixels import Size
from nas_jax.data.sources import Source, Wanted, locate
from nas_jax.errors import InputError


def read(
    source: Source,
    image_size: int | None = None,
    group: str | None = None,
    progress: Callable[[str], None] | None = None,
    most_side: int = USUAL_SIDE,
    label: str | None = None,
) -> Given:
    """What has a fault is left out and noted. `require_sound` turns such notes into an error.

    With no `image_size`, files get at most the pixels of a square of `most_side`.
    """
    size = (image_size, image_size) if image_size else None
    found = locate(source, Wanted(size, group=group, label=label))
    if isinstance(found, Listing):
        return _decoded(found, size, group, progress, most_side)
    if group and found.groups is None:
        raise InputError(f"group={group}: the data has no array of that name, and no file names")
    return found


def _decoded(
    listing: Listing,
    size: Size | None,
    group: str | None,
    progress: Callable[[str], None] | None,
    most_side: int,
) -> Given:
    classes = in_natural_order({entry.label or "" for entry in listing.entries})
    require_few_classes(len(classes))
    places = {name: place for place, name in enumerate(classes)}
    # In one order, so that a folder, its zip and any table of it give the same run.
    entries = sorted(
        listing.entries, key=lambda x: (SPLITS.index(x.split), places[x.label or ""], x.file.name)
    )
    names, groups = [entry.file.name for entry in entries], [entry.group for entry in entries]
    if group and groups[0] is None:
        groups = list(_groups_by_pattern(names, group, listing.columns))

    if all(name.startswith("/") for name in names):  # a run stores no absolute path
        root = os.path.commonpath([name.rpartition("/")[0] or "/" for name in names])
        names = [os.path.relpath(name, root) for name in names]

    files, training = [x.file for x in entries], [x.file for x in entries if x.split == "train"]
    loaded = load(files, size or suitable_size(training or files, most_side), progress)
    faults = [f"{names[place]}: {fault}" for place, fault in loaded.facts.faults.items()]
    kept = [place for place in range(len(entries)) if place not in loaded.facts.faults]
    if not kept:
        raise InputError(Note("no image can be read", items=tuple(faults)).listed())
    notes = listing.notes + problem("unreadable", "Files that cannot be read", faults)
    stacks = (names[place] for place in loaded.facts.with_more_frames)
    notes += problem("several_frames", "Files of which only the first frame is used", stacks)
    alike = Counter(name.strip().casefold() for name in classes)
    similar = (repr(name) for name in classes if alike[name.strip().casefold()] > 1)
    notes += problem("similar_classes", "Classes that differ only in case or spaces", similar)
    height, width = loaded.images.shape[1:3]
    if not size and set(loaded.facts.original_sizes) != {(height, width)}:
        notes.append(Note(f"Cropped and scaled to {height}x{width}; image_size sets another size"))

    counts = Counter(entries[place].split for place in kept)
    bounds = itertools.pairwise(itertools.accumulate(counts.values(), initial=0))
    spans = dict(zip(counts, itertools.starmap(slice, bounds), strict=True))
    labels = np.array([entries[place].label for place in kept])
    return Given(
        {name: loaded.images[span] for name, span in spans.items()},
        {} if labels[0] is None else {name: labels[span] for name, span in spans.items()},
        tuple(classes),
        tuple(notes),
        np.array([groups[place] for place in kept]) if group else None,
        [names[place] for place in kept],
        loaded,
    )


def _groups_by_pattern(
    paths: Sequence[str], pattern: str, columns: Sequence[str] = ()
) -> list[str]:
    """What the pattern's brackets match, or else all of it: in the files' names, or their paths.

    >>> _groups_by_pattern(["a1/p7_x.png", "a1/p12_y.png"], r"^p(\\d+)")
    ['7', '12']
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"group={pattern}: not a column or a regular expression: {error}"
        ) from None
    for names in [path.rpartition("/")[2] for path in paths], paths:
        found = [compiled.search(name) for name in names]
        if all(found):
            return ["/".join(filter(None, match.groups())) or match[0] for match in found if match]
    unmatched = [path for path in paths if not compiled.search(path)]
    among = f" (the table has {quoted(columns)})" if columns else ""
    raise InputError(
        f"group={pattern}: no column has that name{among}, and as a pattern it does not match "
        f"{quoted(unmatched or paths)}"
    )
