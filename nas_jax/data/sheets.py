"""The cells of a CSV or Excel file, as text."""

import csv
import io
import re
import warnings
from pathlib import Path
from typing import Any

from nas_jax.data.folders import MAX_FILE_BYTES, MAX_FILES, files_in
from nas_jax.errors import InputError

SUFFIXES = ".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"
DELIMITERS = ",;\t"
MOST_COLUMNS, MOST_SAMPLED_ROWS = 1000, 50

Sheet = dict[int, list[str]]
"""The rows that are not blank, by the number that a spreadsheet shows."""


def read_sheets(path: Path) -> dict[str, Sheet]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods"):
        raise InputError(f"{path} cannot be read in this format; save it as .xlsx or CSV UTF-8")
    is_excel = suffix.startswith(".xls")
    size = sum(file.size for file in files_in(path)) if is_excel else path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} holds {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    try:
        return _read_excel(path) if is_excel else {path.name: _read_csv(path)}
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except Exception as error:  # damage surfaces from csv, zipfile, XML and openpyxl alike
        raise InputError(f"cannot read {path} as a table: {error}") from None


def _read_csv(path: Path) -> Sheet:
    text = path.read_bytes().decode("utf-8-sig")

    def rows(delimiter: str, strict: bool) -> Any:
        lines = io.StringIO(text, newline="")
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def rows_divided(delimiter: str) -> int:
        sample = zip(range(MOST_SAMPLED_ROWS), rows(delimiter, False), strict=False)
        return sum(len(row) > 1 for _, row in sample)

    # Strict, or a quote that is never closed would swallow all the rows after it.
    reader = rows(max(DELIMITERS[::-1], key=rows_divided), True)
    try:
        return _sheet(reader)
    except csv.Error as error:
        raise InputError(f"by line {reader.line_num}, {error}; check its quotation marks") from None


def _read_excel(path: Path) -> dict[str, Sheet]:
    import openpyxl

    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs state them wrongly
                rows = (map(_shown, row[:MOST_COLUMNS]) for row in sheet.iter_rows())
                sheets[sheet.title] = _sheet(rows)
    return sheets


def _shown(cell: Any) -> str:
    """Excel keeps 007 as 7, with the format 000."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        is_padded = re.fullmatch("0+", cell.number_format)
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return "" if value is None else str(value)


def _sheet(rows: Any) -> Sheet:
    sheet = {}
    for number, row in enumerate(rows, 1):
        if number > MAX_FILES:
            raise InputError(f"it has more than {MAX_FILES:,} rows, which is the limit")
        if any(cells := [cell.strip() for cell in row]):
            sheet[number] = cells
    return sheet
