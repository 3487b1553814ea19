"""Finds a file of weights: in a user's folder, in Hugging Face's cache, or on its hub."""

import hashlib
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from nas_jax.errors import InputError
from nas_jax.files import read_json

FILE = "model.safetensors"
MOST_BYTES = 2**31
PATIENCE_SECONDS = 5


class Provenance(msgspec.Struct, frozen=True):
    """Of the weights that a model started from."""

    source: str
    digest: str  # SHA-256 of the file
    licence: str


PUBLISHED = {
    "resnet18": Provenance(
        "timm/resnet18.a1_in1k",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        "apache-2.0",
    ),
    "resnet50": Provenance(
        "timm/resnet50.a1_in1k",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        "apache-2.0",
    ),
}
REVISIONS = {  # so that a later upload changes nothing
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


class Found(NamedTuple):
    path: Path
    provenance: Provenance


class _Config(msgspec.Struct):
    architecture: str = "resnet18"


def find(given: str, say: Callable[[str], None]) -> Found:
    """A published name never means a folder; `./resnet18` does."""
    if not (published := PUBLISHED.get(given)):
        return _in_folder(Path(given).expanduser())
    return Found(_fetched(published, say), published)


def _in_folder(folder: Path) -> Found:
    if not folder.is_dir():
        raise InputError(f"pretrained={folder}: expected {', '.join(PUBLISHED)} or a folder")
    if not (path := folder / FILE).is_file():
        raise InputError(f"{folder} holds no {FILE}; no other format is read, and never a pickle")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES // 2**30} GiB, which no ResNet is")
    # Some relatives have the same weights as a ResNet, around other layers.
    config = folder / "config.json"
    kind = (read_json(config, _Config) if config.exists() else _Config()).architecture
    if not re.fullmatch(r"resnet\d+", kind):
        raise InputError(f"{config} describes a {kind}, and only plain ResNets are read")
    digest = _digest(path)
    own = Provenance(folder.resolve().name, digest, _licence(folder / "README.md"))
    return Found(path, next((x for x in PUBLISHED.values() if x.digest == digest), own))


def _licence(card: Path) -> str:
    text = card.read_text(encoding="utf-8-sig", errors="replace") if card.is_file() else ""
    found = re.search(r"^license:[\s'\"-]*(\w[\w.+-]{0,60})", text, re.MULTILINE)
    return found[1] if found else "not stated"


def _fetched(published: Provenance, say: Callable[[str], None]) -> Path:
    """A damaged copy in the cache is replaced."""
    repository, revision = published.source, REVISIONS[published.source]
    if not importlib.util.find_spec("huggingface_hub"):
        raise InputError(
            f"fetching {repository} needs huggingface_hub: install this package's 'pretrained' "
            f"extra, or give a folder that holds its {FILE}"
        )
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, FILE, revision=revision)
    if isinstance(cached, str) and _digest(Path(cached)) == published.digest:
        return Path(cached)
    url = hub.hf_hub_url(repository, FILE, revision=revision)
    try:
        # The download itself would retry a dead connection for minutes.
        size = hub.get_hf_file_metadata(url, timeout=PATIENCE_SECONDS).size or 0
        say(f"Downloading {repository}, {size / 1e6:.0f} MB")
        path = Path(hub.hf_hub_download(repository, FILE, revision=revision, force_download=True))
        if _digest(path) != published.digest:
            raise ValueError("what came has another SHA-256")
        return path
    except Exception as error:  # whose kinds are those of the hub's HTTP client of the day
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{repository} could not be downloaded ({cause}). Fetch {url} by other means, put it "
            f"in a folder as {FILE}, and give that folder as pretrained"
        ) from None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
