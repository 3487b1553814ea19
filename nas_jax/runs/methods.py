"""From the names that a user gives to a search method, its space and its paper's protocol."""

import dataclasses
import functools
import importlib
import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nas_jax.architecture import Shape
from nas_jax.checking import checked, require_known
from nas_jax.errors import InputError
from nas_jax.options import SearchOptions
from nas_jax.pretrained import Backbone
from nas_jax.searchers import METHODS, SPACES, JoinedSearch, Searcher, Space, paper_space
from nas_jax.searchers.backbone_space import backbone_space


class Protocol(NamedTuple):
    population: int
    iterations: int
    trial_epochs: int


GSA_PROTOCOL = Protocol(30, 20, 1)
# By space and not by method, so that a rival in a paper's space runs under that paper's terms.
PROTOCOLS = {
    "blocks": Protocol(20, 20, 10),
    "paper_blocks": Protocol(20, 20, 10),
    "evocnn": Protocol(50, 50, 10),
}
USUAL_SPACES = {"auto": "modern", "fmcgep": "blocks"}
BACKBONE = "backbone"
PAPER_SPACES = {"fmcgep": "paper_blocks", "evocnn": "evocnn"}


class Method(NamedTuple):
    searcher: type[Searcher]
    settings: dict[str, Any]
    space_name: str
    make_space: Callable[[Shape], Space]
    protocol: Protocol

    @property
    def is_auto(self) -> bool:
        return issubclass(self.searcher, JoinedSearch)

    @property
    def space_title(self) -> str:
        """Without the arguments that a partial function adds to its name."""
        return self.space_name.partition("(")[0]

    def space(self, shape: Shape) -> Space:
        space = self.make_space(shape)
        if not isinstance(space, Space):
            raise InputError(f"space={self.space_name} returns {space!r}, which is not a Space")
        if type(space).candidate is Space.candidate:
            raise InputError(f"space={self.space_name}: its Space does not define candidate")
        return space


def choose(
    options: SearchOptions, given: Mapping[str, Any], backbone: Backbone | None = None
) -> Method:
    """`given` has the classes and functions that were passed as they are, by name."""
    searcher = _find("method", options.method, {**METHODS, **given})
    if not (isinstance(searcher, type) and issubclass(searcher, Searcher)):
        raise InputError(f"method={options.method} is not a subclass of nas_jax.searchers.Searcher")
    for name in "init", "ask", "tell":
        if getattr(searcher, name) is getattr(Searcher, name):
            raise InputError(f"method={options.method} does not define {name}")
    if options.preset and options.method == "auto":
        raise InputError("preset=paper needs a paper's method, such as gsa or fmcgep, and not auto")
    own, other = (PAPER_SPACES, "paper") if options.preset else (USUAL_SPACES, "compact")
    name = options.space or own.get(options.method, other)
    if backbone:
        if options.space not in (None, BACKBONE):
            raise InputError(f"space={name} does not go with pretrained, which has its own space")
        name, given = BACKBONE, {BACKBONE: functools.partial(backbone_space, parts=backbone.parts)}
    elif name == BACKBONE:
        raise InputError(f"space={name} needs pretrained, which names the backbone")
    make_space = _find("space", name, {**SPACES, **given})
    if _call_fault(make_space, (1, 1, 1)):
        raise InputError(f"space={name} is not a function from the images' shape to a Space")
    if options.preset and name == "paper":
        make_space = functools.partial(paper_space, odds=(1, 1, 1))
    settings = _settings(searcher, options.method_settings or {})
    if fault := _call_fault(searcher, None, **settings):
        raise InputError(f"method={options.method}: {fault}; give it in method_settings")
    return Method(searcher, settings, name, make_space, PROTOCOLS.get(name, GSA_PROTOCOL))


def _call_fault(function: Any, *arguments: Any, **keywords: Any) -> str | None:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        return str(error)
    return None


def _find(what: str, name: str, known: Mapping[str, Any]) -> Any:
    if name in known or ":" not in name:
        require_known(what, name, known)
        return known[name]
    module, _, attribute = name.partition(":")
    if module.endswith(".py") or not re.fullmatch(r"\w+(\.\w+)*", module):
        raise InputError(f"{what}={name}: expected MODULE:NAME, such as mine:Climber for mine.py")
    # The command, unlike a script, does not have the user's folder on its path.
    sys.path.append(folder := str(Path.cwd()))
    try:
        loaded = importlib.import_module(module)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"{what}={name}: cannot import {module}: {error}") from None
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
    if not hasattr(loaded, attribute):
        raise InputError(f"{what}={name}: {loaded.__file__ or module} has no {attribute!r}")
    return getattr(loaded, attribute)


def _settings(searcher: type[Searcher], given: str | Mapping[str, Any]) -> dict[str, Any]:
    """Checks the values against the types of the method's own fields."""
    if isinstance(given, str):
        pairs = [word.partition("=") for word in given.replace(",", " ").split()]
        if not all(name and value for name, _, value in pairs):
            raise InputError(f"method_settings={given}: expected NAME=VALUE,NAME=VALUE")
        given = {name: value for name, _, value in pairs}
    if not given:
        return {}
    types = typing.get_type_hints(searcher, include_extras=True)
    planned = [field.name for field in dataclasses.fields(Searcher)]
    own = [field.name for field in dataclasses.fields(searcher) if field.name not in planned]
    for name in given:
        if name in planned or not own:
            raise InputError(
                f"{name} is not among the settings of {searcher.__name__}, "
                f"which are the fields that its dataclass adds: {', '.join(own) or 'none'}"
            )
        require_known("method setting", name, own)
    kind = msgspec.defstruct("Settings", [(name, types[name]) for name in sorted(given)])
    return msgspec.structs.asdict(checked(given, kind))
