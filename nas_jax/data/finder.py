"""Finds the file that a table's cell means, wherever the table was written."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from nas_jax.data.decoding import SUFFIXES
from nas_jax.data.folders import File, file_at, files_in, normalized
from nas_jax.data.notes import MOST_NAMED, quoted
from nas_jax.errors import InputError


class Finder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def find(self, given: str) -> File | str:
        """Or else the reason why not."""
        if not (text := given.replace("\\", "/")):
            return "is blank"
        path = os.path.normpath(os.path.join(self._folder, text))  # noqa: PTH118
        if file := file_at(path, os.path.relpath(path, self._folder)):
            return file

        parts = tuple(part for part in normalized(text).casefold().split("/") if part.strip("."))
        found = self._by_ending.get(parts, [])
        # A path from another machine, or from a folder further up, ends with one of ours.
        is_from_above = re.match(r"/|~/|[A-Za-z]:/", text)
        for start in range(1, len(parts)):
            if not found and (is_from_above or parts[start - 1] == self._folder.name.casefold()):
                found = self._by_ending.get(("", *parts[start:]), [])
        if len(found) > 1:
            return f"could be any of {quoted([file.name for file in found[:MOST_NAMED]])}"
        return found[0] if found else "does not exist"

    @functools.cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[File]]:
        """Under each ending of its path, in lower case, with and without its suffix."""
        index = defaultdict(list)
        try:
            files = files_in(self._folder)
        except InputError:  # the rows that are not found say more than a folder that is closed
            files = []
        for file in files:
            name = file.name.casefold()
            for form in (name, name.rpartition(".")[0]) if name.endswith(SUFFIXES) else (name,):
                parts = "", *form.split("/")  # so that a whole path is an ending of its own
                for start in range(len(parts)):
                    index[parts[start:]].append(file)
        return index
