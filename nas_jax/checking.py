"""Turns what a user gives into typed values, or into one message that names the fault."""

import difflib
import numbers
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from nas_jax.errors import InputError

S = TypeVar("S", bound=msgspec.Struct)


def checked(values: Mapping[str, Any], kind: type[S]) -> S:
    """Converts text and numbers to `kind`, or names the value that does not fit."""
    for name in values:
        require_known("option", name, kind.__struct_fields__)
    plain = {name: _plain(value) for name, value in values.items()}
    try:
        return msgspec.convert(plain, kind, strict=False)
    except msgspec.ValidationError as error:
        fault, _, place = str(error).replace("`", "").rpartition(" - at $.")
        name = place.partition("[")[0]
        if fault.startswith("Invalid enum"):
            fault = f"expected one of {', '.join(_choices(kind, name))}"
        fault = fault.replace(" | null", "").removesuffix(", got str")
        raise InputError(f"{name}={values[name]}: {fault[0].lower()}{fault[1:]}") from None


def require_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
        raise InputError(f"unknown {what} {name!r}; {hint}")


def _plain(value: Any) -> Any:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):  # NumPy's scalars too
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, str) and re.fullmatch(r"\.\d+(e[+-]?\d+)?", value):
        return f"0{value}"
    if isinstance(value, os.PathLike):  # with its dot, so that it is never taken for a name
        return os.path.join(os.curdir, Path(value).expanduser())  # noqa: PTH118
    return value


def _choices(kind: type[msgspec.Struct], name: str) -> list[str]:
    field = msgspec.json.schema(kind)["$defs"][kind.__name__]["properties"][name]
    forms = [field, field.get("items", {}), *field.get("anyOf", ())]
    return [choice for form in forms for choice in form.get("enum", ())]
