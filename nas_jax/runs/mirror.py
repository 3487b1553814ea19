"""Keeps a copy of the run folder in an object store, and restores it on a new machine.

Files are copied in an order in which every stage is a run that resumes, so a kill during a copy
does no harm either.
"""

import contextlib
import os
import posixpath
import re
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

from nas_jax.errors import InputError, RunError
from nas_jax.files import write_atomically
from nas_jax.runs.folder import WRITERS, Folder
from nas_jax.stopping import Stopped

STANDING = "standing.json"
# Each comes after what it relies on. Nothing else is copied, either way, or deleted.
ORDER = (
    r"\.mirror-writers",
    r"run\.json",
    r"splits\.csv",
    r"weights/trial-\d+\.safetensors",
    r"(trials|iterations|curves)\.jsonl",
    r"weights/[\w.+-]+\.safetensors",
    r"model/weights-\w+\.safetensors",
    r"model/model\.json",
    r"standing\.json",
    r"test_details\.json",
    r"result\.json",
    r"report\.html",
)
PAUSE_SECONDS, PAUSE_OVER_COPYING = 5.0, 3.0
LAST_SECONDS = 3.0  # for the copy after an interruption

Version = tuple[int, int, int]  # a file's inode, length and time


class Mirror:
    """Use it within the folder's lock. Entering restores, and `start` begins the copying."""

    def __init__(self, url: str, folder: Folder, say: Callable[[str], None]) -> None:
        self._url, self._folder, self._say = url, folder, say
        self._title = re.sub(r"(?<=://).*@|\?.*", "", url)  # without any password
        self._token = secrets.token_hex(8)
        self._copied: dict[str, Version | None] = {}
        self._ending, self._fault = threading.Event(), ""
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        import fsspec
        from fsspec.implementations.local import LocalFileSystem

        with self._faults_as(InputError):
            self._store, self._root = fsspec.url_to_fs(self._url)
            if isinstance(self._store, LocalFileSystem):
                if Path(self._root).resolve() == self._folder.path.resolve():
                    raise InputError(f"mirror={self._title} is the workdir itself")
                self._store = LocalFileSystem(auto_mkdir=True)
            self._copied = dict.fromkeys(self._listing())
            self._catch_up()
        return self

    def start(self) -> None:
        """Once the run is known to be whole and the one asked for. Any other writer then stops."""
        writers = "\n".join([*_writers(self._folder), self._token])
        write_atomically(self._folder.path / WRITERS, writers.encode())
        with self._faults_as(InputError):
            self._copied = dict.fromkeys(self._listing())
            self._upload(is_claim=True)
        self._thread.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._ending.set()
        if self._thread.ident:
            self._thread.join(LAST_SECONDS if kind and issubclass(kind, Stopped) else None)
        if self._thread.is_alive():
            self._say(f"Warning: the mirror {self._title} lacks the latest changes, but resumes")
        elif self._fault and not kind:
            raise RunError(
                f"the run is finished in {self._folder.path}, but {self._fault}. "
                "The same command copies it again, to this mirror or another"
            )

    def _follow(self) -> None:
        pause, is_last = PAUSE_SECONDS, False
        while not is_last:
            is_last, began = self._ending.wait(pause), time.monotonic()
            try:
                with self._faults_as(RunError):
                    self._upload()
                self._fault = ""
            except RunError as error:
                if not self._fault:
                    self._say(f"Warning: {error}. The run goes on, and tries it again")
                self._fault = str(error)
            pause = max(PAUSE_SECONDS, PAUSE_OVER_COPYING * (time.monotonic() - began))

    @contextlib.contextmanager
    def _faults_as(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each store's library has errors of its own
            cause = str(error) * (self._url == self._title)  # it might quote a password
            raise kind(
                f"the mirror {self._title} cannot be used: {cause or type(error).__name__}"
            ) from None

    def _listing(self) -> list[str]:
        self._store.invalidate_cache()
        names = []
        for folder in "", "weights", "model":
            with contextlib.suppress(FileNotFoundError):
                paths = self._store.ls(posixpath.join(self._root, folder), detail=False)
                names += [posixpath.join(folder, posixpath.basename(path)) for path in paths]
        return _in_order(names)

    def _catch_up(self) -> None:
        """Restores the mirror's run if the folder has none, or an earlier state of the same."""
        ours, theirs = self._folder, Folder(self._folder.restoring)
        run = ours.own_run()
        if not self._copied.keys() - {WRITERS}:
            return
        if "run.json" not in self._copied:
            raise InputError(f"mirror={self._title} holds files but no run.json; use another")
        shutil.rmtree(theirs.path, ignore_errors=True)
        try:
            self._download(self._copied.keys() & {WRITERS, "run.json", STANDING}, theirs.path)
            stored = theirs.run()
            is_same = run and stored and run.settings == stored.settings
            if run and is_same and _carries_on(ours, theirs):
                return
            models = {name for name in self._versions() if name.startswith("model/")}
            is_replaceable = is_same and models <= self._copied.keys()
            if run and not (is_replaceable and _carries_on(theirs, ours)):
                raise InputError(
                    f"mirror={self._title} holds another run than {ours.path}. To resume that "
                    "one, use an empty workdir; to copy this one, use another mirror"
                )
            self._restore(theirs)
        except InputError as error:
            raise InputError(str(error).replace(str(theirs.path), self._title)) from None
        finally:
            shutil.rmtree(theirs.path, ignore_errors=True)

    def _restore(self, staged: Folder) -> None:
        self._say(f"Restoring the run from {self._title}")
        listed: list[str] = []
        while (latest := self._listing()) != listed:  # the last machine may still be writing
            listed = latest
            wanted = [name for name in listed if name != staged.report.name]  # it may be stale
            self._download(wanted, staged.path)
        staged.require_whole()
        for name in self._versions().keys() - set(wanted):
            (self._folder.path / name).unlink()
        # Last, so that a restoring that was cut short still counts as the earlier state.
        for name in sorted(wanted, key=STANDING.__eq__):
            (self._folder.path / name).parent.mkdir(exist_ok=True)
            (staged.path / name).replace(self._folder.path / name)

    def _download(self, names: Iterable[str], folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name in names:
            write_atomically(folder / name, self._store.cat_file(f"{self._root}/{name}"))

    def _upload(self, is_claim: bool = False) -> None:
        with contextlib.ExitStack() as stack:
            versions, files = self._snapshot(stack)
            if files and not is_claim:
                writers = self._store.cat_file(f"{self._root}/{WRITERS}")
                if not writers.endswith(self._token.encode()):
                    raise RuntimeError("another process has taken it over")
            for name, file in files.items():
                self._put(name, file.read(versions[name][1]))
                self._copied[name] = versions[name]
        # Weights go only when others have taken their place.
        renewed = {posixpath.dirname(name) for name in versions} - {""}
        for name in self._copied.keys() - versions.keys():
            if posixpath.dirname(name) in renewed:
                with contextlib.suppress(FileNotFoundError):
                    self._store.rm_file(f"{self._root}/{name}")
                del self._copied[name]

    def _put(self, name: str, content: bytes) -> None:
        """An object appears whole or not at all, but a file is written in place."""
        path, partial = f"{self._root}/{name}", f"{self._root}/.{self._token}.partial"
        if self._store.async_impl:
            self._store.pipe_file(path, content)
        else:
            self._store.makedirs(posixpath.dirname(path), exist_ok=True)
            self._store.pipe_file(partial, content)
            self._store.mv(partial, path)

    def _snapshot(self, stack: Any) -> tuple[dict[str, Version], dict[str, BinaryIO]]:
        """The folder at one moment, and its changed files. Open, they outlast a replacement."""
        while True:
            with contextlib.suppress(FileNotFoundError):
                versions = self._versions()
                changed = (name for name in versions if versions[name] != self._copied.get(name))
                files = {
                    x: stack.enter_context((self._folder.path / x).open("rb")) for x in changed
                }
                if self._versions() == versions:
                    return versions, files
            stack.close()

    def _versions(self) -> dict[str, Version]:
        root = self._folder.path
        paths = (path for folder in ("", "weights", "model") for path in (root / folder).glob("*"))
        names = _in_order(os.path.relpath(path, root) for path in paths if not path.is_symlink())
        found = {name: (root / name).stat() for name in names}
        return {name: (x.st_ino, x.st_size, x.st_mtime_ns) for name, x in found.items()}


def _in_order(names: Iterable[str]) -> list[str]:
    given = sorted(names, reverse=True)  # trials.jsonl before iterations.jsonl
    return list(dict.fromkeys(x for form in ORDER for x in given if re.fullmatch(form, x)))


def _writers(folder: Folder) -> list[str]:
    path = folder.path / WRITERS
    return path.read_text(errors="replace").split() if path.exists() else []


def _carries_on(later: Folder, earlier: Folder) -> bool:
    """Whether it has had the same writers first, and has come at least as far."""
    first = _writers(earlier)
    is_descended = bool(first) and _writers(later)[: len(first)] == first
    return is_descended and later.standing().seconds >= earlier.standing().seconds
