"""The text and JSON forms of an architecture. Whatever is printed parses back to an equal value.

>>> to_text(parse("C16k3 add[ | conv(16, bias=true) gelu] Mk2 G"))
'C16k3 add[ | conv(16,bias=true) gelu] Mk2 G O'
"""

import json
import re
from collections import deque
from typing import Any, get_args

import msgspec

from nas_jax.architecture.layers import (
    Activation,
    ActivationName,
    Capsule,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Head,
    Layer,
    Node,
    Norm,
    Pool,
)
from nas_jax.architecture.tree import Add, Architecture, Concat, Join, Leaf, Part, Sequence
from nas_jax.errors import InputError
from nas_jax.files import json_text

MAX_NESTING = 32

_TOKEN = re.compile(r"\w*\[|[|\]]|\w+\([^()]*\)(?![^\s|\]])|[^\s|\]]+")
_NORM_AND_RELU = (Norm(), Activation())
_BRANCHING: dict[str, type[Add | Concat]] = {"add[": Add, "concat[": Concat}
_BY_NAME: dict[Any, Any] = {
    kind.__struct_config__.tag: kind for kind in (*get_args(Leaf), Head, Capsule)
}


def to_json(architecture: Architecture) -> str:
    return json_text(architecture)


def from_json(text: str) -> Architecture:
    try:
        return msgspec.json.decode(text, type=Architecture)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"malformed architecture: {error}") from None


def to_text(architecture: Architecture) -> str:
    return f"{_run_text(architecture.body.parts)} {describe(architecture.head)}".strip()


def describe(node: Node) -> str:
    """The text of one part, or of a head."""
    match node:
        case Sequence():
            return f"[{_run_text(node.parts)}]"
        case Join():
            branches = " | ".join(_branch_text(branch) for branch in node.parts)
            return f"{node.__struct_config__.tag}[{branches}]"
        case Pool(padding=0):
            return (
                node.kind[0].upper() + _option("k", node.kernel, 3) + _option("s", node.stride, 2)
            )
        case GlobalPool(kind="average"):
            return "G"
        case Dropout():
            return f"D{node.rate}"
        case Activation():
            return node.function
        case Head() if node == Head():
            return "O"
    values = [
        ("" if field.required else f"{field.name}=") + str(getattr(node, field.name)).lower()
        for field in msgspec.structs.fields(node)
        if getattr(node, field.name) != field.default
    ]
    return f"{node.__struct_config__.tag}" + (f"({','.join(values)})" if values else "")


def parse(text: str) -> Architecture:
    """Reads the text form. The final `O` is optional."""
    tokens = deque(_TOKEN.findall(text))
    try:
        if not tokens:
            raise InputError("it is empty")
        has_head = tokens[-1].partition("(")[0] in ("O", "head", "capsule")
        (head,) = _read_word(tokens.pop()) if has_head else (Head(),)
        body = Sequence(_read_run(tokens, depth=0))
        if tokens:
            raise InputError(f"{tokens[0]!r} has no opening bracket")
    except InputError as error:
        raise InputError(f"malformed architecture: {error}") from None
    return Architecture(body, head)


def _option(letter: str, value: int, default: int) -> str:
    return "" if value == default else f"{letter}{value}"


def _run_text(parts: tuple[Part, ...]) -> str:
    words, index = [], 0
    while index < len(parts):
        part = parts[index]
        block = _block_word(part) if parts[index + 1 : index + 3] == _NORM_AND_RELU else None
        words.append(block or describe(part))
        index += 3 if block else 1
    return " ".join(words)


def _block_word(part: Part) -> str | None:
    if isinstance(part, Conv) and part == Conv(part.channels, part.kernel, part.stride):
        return f"C{part.channels}k{part.kernel}{_option('s', part.stride, 1)}"
    if isinstance(part, Dense) and part == Dense(part.units):
        return f"F{part.units}"
    return None


def _branch_text(branch: Part) -> str:
    # A branch of one part is that part, so only a sequence of one needs its brackets.
    is_bare_run = isinstance(branch, Sequence) and len(branch.parts) != 1
    return describe(branch)[1:-1] if is_bare_run else describe(branch)


def _read_run(tokens: deque[str], depth: int) -> tuple[Part, ...]:
    if depth > MAX_NESTING:
        raise InputError(f"brackets nest more than {MAX_NESTING} deep")
    parts: list[Part] = []
    while tokens and tokens[0] not in ("|", "]"):
        token = tokens.popleft()
        if token == "[" or token in _BRANCHING:
            parts.append(_read_join(token, tokens, depth + 1))
            continue
        layers = _read_word(token)
        if not isinstance(layers[0], Layer):
            raise InputError(f"the output layer {token!r} must come last")
        parts += layers
    return tuple(parts)


def _read_join(opening: str, tokens: deque[str], depth: int) -> Part:
    runs = [_read_run(tokens, depth)]
    while opening in _BRANCHING and tokens and tokens[0] == "|":
        tokens.popleft()
        runs.append(_read_run(tokens, depth))
    if not tokens or tokens.popleft() != "]":
        raise InputError(f"{opening!r} is not closed by ']'")
    if opening == "[":
        return Sequence(runs[0])
    return _BRANCHING[opening](tuple(run[0] if len(run) == 1 else Sequence(run) for run in runs))


def _read_word(word: str) -> tuple[Any, ...]:
    try:
        if found := re.fullmatch(r"C(\d+)k(\d+)(?:s(\d+))?", word):
            return Conv(int(found[1]), int(found[2]), int(found[3] or 1)), *_NORM_AND_RELU
        if found := re.fullmatch(r"F(\d+)", word):
            return Dense(int(found[1])), *_NORM_AND_RELU
        if found := re.fullmatch(r"([MA])(?:k(\d+))?(?:s(\d+))?", word):
            kernel, stride = int(found[2] or 3), int(found[3] or 2)
            return (Pool("max" if found[1] == "M" else "average", kernel, stride),)
        if found := re.fullmatch(r"D([\d.e-]+)", word):
            return (Dropout(float(found[1])),)
        if word in get_args(ActivationName):
            return (_read_call(Activation, word),)
        found = re.fullmatch(
            r"(\w+)(?:\((.*)\))?", {"G": "global_pool", "O": "head"}.get(word, word)
        )
        if found and found[1] in _BY_NAME:
            return (_read_call(_BY_NAME[found[1]], found[2] or ""),)
    except ValueError as error:
        raise InputError(f"{word!r}: {error}") from None
    raise InputError(f"{word!r} is not a layer; layers look like C32k3, M, A, F100 or D0.5")


def _read_call(kind: type[Node], arguments: str) -> Node:
    items = [item for item in arguments.replace(" ", "").split(",") if item]
    if len(items) > len(kind.__struct_fields__):
        raise InputError(f"it takes only {', '.join(kind.__struct_fields__)}")
    fields: dict[str, Any] = {}
    for positional, item in zip(kind.__struct_fields__, items, strict=False):
        name, _, value = item.rpartition("=")
        is_word = value[:1].isalpha() and value not in ("true", "false")
        if (name or positional) in fields:
            raise InputError(f"{name or positional} is given twice")
        fields[name or positional] = value if is_word else json.loads(value)
    return msgspec.convert(fields, kind)
