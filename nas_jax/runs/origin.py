"""Loads a run's data, records where it came from, and finds it there again."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from nas_jax.data import Dataset, Source, is_on_disk, read, require_sound, split
from nas_jax.data.folders import normalized
from nas_jax.data.loading import USUAL_SIDE
from nas_jax.errors import InputError
from nas_jax.options import DataOptions
from nas_jax.runs.folder import Folder
from nas_jax.searchers.backbone_space import LEARNED_SIDE


def load(
    source: Source,
    options: DataOptions,
    say: Callable[[str], None],
    progress: Callable[[str], None] | None = None,
    is_pretrained: bool = False,
) -> Dataset:
    most_side = LEARNED_SIDE if is_pretrained else USUAL_SIDE
    given = read(source, options.image_size, options.group, progress, most_side, options.label)
    if not options.skip_bad:
        require_sound(given.notes)
    return split(given, options.split_seed, lambda note: say(str(note)), options.test_share)


def recorded(source: Source, folder: Folder) -> str | None:
    """A name, or a path from the folder that holds the run's, so that the two can move together."""
    if not isinstance(source, str | os.PathLike):
        return None
    if not is_on_disk(source):
        return None if ":/" in os.fspath(source) else os.fspath(source)
    if Path(source).expanduser().resolve() == folder.path.resolve():
        raise InputError(f"{source} is the data, so it cannot be the workdir too")
    return path_from(folder, source)


def path_from(folder: Folder, given: str | os.PathLike[str]) -> str:
    path = Path(given).expanduser()
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    relative = normalized(os.path.relpath(path, folder.path.resolve().parent))
    return relative if relative.startswith("../") else f"./{relative}"


def found_again(stored: str, folder: Folder) -> str | Path:
    """From what was recorded."""
    return folder.path.resolve().parent / stored if stored.startswith(".") else stored


def data_of_run(model: Path, source: Source | None) -> Dataset:
    """Split as it was for the run that holds `model`."""
    folder = Folder(model.absolute().parent if (model / "model.json").exists() else model)
    if not (run := folder.run()):
        raise InputError(f"{model} is not in its run folder, which knows the validation split")
    stored = run.origin and run.origin.source
    if source is None and stored:
        source = found_again(stored, folder)
    if source is None or (isinstance(source, Path) and not source.expanduser().exists()):
        raise InputError(f"the data of {folder.path} is needed, and is not found; give it as data")
    options = msgspec.convert(run.settings | {"skip_bad": True}, DataOptions)
    data = load(source, options, lambda _: None, None, bool(run.settings.get("pretrained_digest")))
    if data.digest() != run.settings["data"]:
        raise InputError(f"this is not the data that {folder.path} was trained on")
    return data
