"""A table of paths and labels, as a listing."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nas_jax.data.decoding import SUFFIXES
from nas_jax.data.finder import Finder
from nas_jax.data.folders import normalized
from nas_jax.data.listing import Entry, Listing, split_named
from nas_jax.data.notes import Note, problem, quoted
from nas_jax.data.sheets import Sheet, read_sheets
from nas_jax.errors import InputError

MOST_TITLE_ROWS = 20
# The earlier pattern wins, since a table may have an id or a class's number as well.
PATH_HEADS = (
    r"(image|img|file|photo|picture)?(file)?paths?",
    r"(image|img|file|photo|picture)s?(file)?(name)?s?",
    r"(image|img|photo)?(id|index)|name",
)
LABEL_HEADS = "labels?", "(class|category|label)name", "class|category|target|(class|label)id"


class Table(NamedTuple):
    heads: list[str]
    rows: Sheet
    path_column: int

    def column(self, place: int) -> list[str]:
        return [row[place] if place < len(row) else "" for row in self.rows.values()]

    def named(self, name: str | None) -> int | None:
        return self.headed((re.escape(_plain(name)),)) if name else None

    def headed(self, patterns: tuple[str, ...], advice: str = "rename or delete one") -> int | None:
        for pattern in patterns:
            places = [at for at, head in enumerate(self.heads) if _is(pattern, head)]
            if len({tuple(self.column(place)) for place in places}) > 1:
                names = quoted([self.heads[place] for place in places])
                raise InputError(f"the table's columns {names} differ; {advice}")
            if places:
                return places[0]
        return None


def read_table(
    path: Path, with_labels: bool, group: str | None, label: str | None, usual_label: str | None
) -> Listing:
    """Entries have groups if `group` names a column. `usual_label` serves only if it is there."""
    table = _the_table(path)
    paths = table.column(table.path_column)
    grouped, labelled = table.named(group), table.named(label or usual_label)
    if labelled is None and label:
        raise InputError(f"label={label}: the table's columns are {quoted(table.heads)}")
    if labelled is None and with_labels:
        labelled = table.headed(LABEL_HEADS, "choose one with --label")
    split_column = _split_column(table, labelled)
    taken = table.path_column, grouped, split_column
    if not with_labels:
        labelled = None
    elif labelled is None:
        labelled = _only_other_column(table, taken)
    used = {"paths": taken[0], "labels": labelled, "splits": split_column, "groups": grouped}
    columns = (f"{what} from {table.heads[at]!r}" for what, at in used.items() if at is not None)
    notes = [Note(f"Read {', '.join(columns)}")]

    def cells(place: int | None) -> list[str | None]:
        if place is None:
            return [None] * len(paths)
        return [normalized(" ".join(cell.split())) for cell in table.column(place)]  # of any space

    finder, found, missing, blank = Finder(path.parent), {}, [], []
    for number, given, kind, split, member in zip(
        table.rows, paths, cells(labelled), cells(split_column), cells(grouped), strict=True
    ):
        file = finder.find(given)
        if isinstance(file, str):
            missing.append(f"row {number}: {given!r} {file}")
        elif "" in (kind, member):
            blank.append(f"row {number}: {given!r} has no {'label' if kind == '' else 'group'}")
        else:
            found[number] = Entry(file, kind, split_named(split or "") or "train", member)
    notes += problem("missing_file", "Rows whose file is not found", missing)
    notes += problem("blank_label", "Rows with a blank cell", blank)
    entries, conflicts = _agreeing(found) if with_labels else (list(found.values()), [])
    notes += problem("conflicting_rows", "Files that rows label differently", conflicts)
    if not entries:
        faults = (note.listed() for note in notes if note.is_fault)
        raise InputError("\n".join([f"no row of {path} can be used", *faults]))
    entries = _split_by_folders(entries) if split_column is None else entries
    return Listing(entries, notes, table.heads)


def _plain(head: str) -> str:
    return re.sub(r"[\s_.-]", "", head).casefold()


def _is(pattern: str, head: str) -> bool:
    return re.fullmatch(pattern, _plain(head)) is not None


def _the_table(path: Path) -> Table:
    tables = {name: found for name, sheet in read_sheets(path).items() if (found := _table(sheet))}
    if len(tables) > 1:
        raise InputError(f"{path} lists images in the sheets {quoted(list(tables))}; keep one")
    if not tables:
        raise InputError(f"{path} has no rows under a column named path, and none of image files")
    return next(iter(tables.values()))


def _table(sheet: Sheet) -> Table | None:
    """The body begins at the first image's name, or under a head such as `path`."""
    top, start, column = list(itertools.islice(sheet.values(), MOST_TITLE_ROWS + 1)), 0, None
    for place, row in enumerate(top):
        if images := [at for at, cell in enumerate(row) if cell.lower().endswith(SUFFIXES)]:
            start, column = place, images[0]
            break
    known = "|".join(PATH_HEADS)
    above = top if column is None else top[:start]
    headers = [place for place, row in enumerate(above) if any(_is(known, cell) for cell in row)]
    if headers:
        start = max(headers, key=lambda place: sum(map(bool, top[place]))) + 1
    elif column is None:
        return None
    rows = dict(itertools.islice(sheet.items(), start, None))
    has_heads = headers or (start and sum(map(bool, top[start - 1])) > 1)
    width = max((len(row) for row in rows.values()), default=0)
    heads = top[start - 1] if has_heads else [f"column {at + 1}" for at in range(width)]
    for number, row in rows.items():
        if any(row[len(heads) :]):
            raise InputError(
                f"row {number} of the table has more cells than there are columns; put quotation "
                "marks round any cell with a comma or semicolon in it"
            )
    table = Table(heads, {number: row for number, row in rows.items() if row != heads}, 0)
    named = table.headed(PATH_HEADS if column is None else PATH_HEADS[:2])
    return table._replace(path_column=named if named is not None else column or 0) if rows else None


def _only_other_column(table: Table, taken: tuple[int | None, ...]) -> int:
    others = [
        place
        for place, head in enumerate(table.heads)
        if place not in taken and head and any(table.column(place))
    ]
    if len(others) != 1:
        raise InputError(
            f"choose the column of labels with --label; the table has {quoted(table.heads)}"
        )
    return others[0]


def _is_of_splits(cells: Sequence[str]) -> bool:
    """Most cells name a split, and not all the same one."""
    named = [split for cell in cells if (split := split_named(cell))]
    return 2 * len(named) > len(cells) and len(set(named)) > 1


def _split_column(table: Table, labelled: int | None) -> int | None:
    if (place := table.headed(("split",))) is None:
        labels = (at for at, head in enumerate(table.heads) if _is("|".join(LABEL_HEADS), head))
        others = set(range(len(table.heads))) - {table.path_column, labelled, *labels}
        place = next((at for at in sorted(others) if _is_of_splits(table.column(at))), None)
    for number, cell in zip(table.rows, [] if place is None else table.column(place), strict=False):
        if not split_named(cell):
            raise InputError(f"row {number}: the split {cell!r} is not train, val or test")
    return place


def _agreeing(entries: dict[int, Entry]) -> tuple[list[Entry], list[str]]:
    """Each file once in a split, unless its rows disagree."""
    rows = defaultdict(list)
    for number, entry in entries.items():
        rows[entry.file.name].append(number)
    conflicts = {
        name: ", ".join(f"{entries[number].label!r} in row {number}" for number in numbers)
        for name, numbers in rows.items()
        if len({entries[number].label for number in numbers}) > 1
    }
    kept = (entry for entry in entries.values() if entry.file.name not in conflicts)
    return list(dict.fromkeys(kept)), [f"{name}: {text}" for name, text in conflicts.items()]


def _split_by_folders(entries: list[Entry]) -> list[Entry]:
    """If the files' folders at some depth are splits, and not their classes."""
    paths = [entry.file.name.split("/")[:-1] for entry in entries]
    for folders in itertools.zip_longest(*paths, fillvalue=""):
        pairs = list(zip(entries, folders, strict=True))
        if _is_of_splits(folders) and any(entry.label != folder for entry, folder in pairs):
            if strays := [entry.file.name for entry, folder in pairs if not split_named(folder)]:
                raise InputError(
                    f"most files lie in train, val or test folders, but not {quoted(strays)}; "
                    "move these, or add a column named split"
                )
            return [entry._replace(split=split_named(folder) or "") for entry, folder in pairs]
    return entries
