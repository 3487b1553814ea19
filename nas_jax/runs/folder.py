"""The run folder. Only the driver writes to it, and a kill at any moment leaves it resumable."""

import csv
import os
import shutil
from collections import Counter
from pathlib import Path
from typing import Any, Self

import filelock
import msgspec
import safetensors

from nas_jax.data import Dataset
from nas_jax.errors import InputError
from nas_jax.files import Log, csv_text, from_csv, read_json, write_atomically, write_json
from nas_jax.model import read_weights, saved_digest
from nas_jax.runs.details import Details
from nas_jax.runs.messages import CurvePoint
from nas_jax.runs.records import FORMAT, Outcome, Record, Run, Standing

WRITERS = ".mirror-writers"  # a token for each process that has mirrored the run, in order
_OUTPUTS = ("result.json", "splits.csv", "standing.json", "report.html", "model", "weights")


class Folder:
    """Reads freely. Use it as a context manager to write, which takes its lock."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.model = self.path / "model"
        self.report = self.path / "report.html"
        self.shared_data = self.path / ".shared-data"
        self.restoring = self.path / ".restoring"
        leading = ("id", "iteration", "architecture")
        self.trials = Log(self.path / "trials.jsonl", Record, leading)
        self.iterations = Log(self.path / "iterations.jsonl", dict[str, Any])
        self.curves = Log(self.path / "curves.jsonl", CurvePoint)
        self._logs = self.trials, self.iterations, self.curves
        self._lock = filelock.FileLock(self.path / ".lock", blocking=False)

    def __enter__(self) -> Self:
        inner = self.model, self.path / "weights", self.shared_data, self.restoring
        for path in *inner, self.path / WRITERS, *(log.path for log in self._logs):
            if path.is_symlink():  # someone else's folder must not lead to our other files
                raise InputError(f"{path} is a link, and a run writes only in its own folder")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another process is running in {self.path}") from None
        except OSError as error:
            raise InputError(f"cannot use {self.path} as the workdir: {error.strerror}") from None
        shutil.rmtree(self.shared_data, ignore_errors=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.shared_data, ignore_errors=True)
        self._lock.release()

    def run(self) -> Run | None:
        path = self.path / "run.json"
        return read_json(path, Run, FORMAT) if path.exists() else None

    def own_run(self) -> Run | None:
        """The run that is here, if any. Anything else in the way is refused and left alone."""
        outputs = *_OUTPUTS, *(log.path.name for log in self._logs)
        found = [name for name in outputs if os.path.lexists(self.path / name)]
        if (run := self.run()) is None and found:
            raise InputError(f"{self.path} holds {found[0]} but no run.json; use another workdir")
        return run

    def require_whole(self) -> None:
        """A damaged or a newer file is refused before anything is written."""
        for log in self._logs:
            log.read()
        self.standing()
        self.outcome()
        if digest := saved_digest(self.model):
            read_weights(self.model, digest)
        for path in self.path.glob("weights/*.safetensors"):
            self.weights(path.stem)

    def resume(self, settings: dict[str, Any], defaults: dict[str, Any]) -> Run | None:
        """The run that is here, unless its settings are others. It may predate some options."""
        if (run := self.own_run()) is None:
            return None
        ours = msgspec.json.decode(msgspec.json.encode(settings))
        theirs = defaults | run.settings
        names = ["verb"] if ours["verb"] != theirs["verb"] else list(ours)
        differences = [
            f"{name} was {_show(theirs.get(name))} and is now {_show(ours[name])}"
            for name in names
            if theirs.get(name) != ours[name]
        ]
        if differences:
            raise InputError(
                f"{self.path} holds another run: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or use another workdir"
            )
        self.require_whole()
        return run

    def begin(self, run: Run, data: Dataset) -> None:
        write_json(self.path / "run.json", run)
        columns = {
            "image": data.names or range(len(data.labels)),
            "label": [data.class_names[label] for label in data.labels],
            "split": data.split_names(),
        } | ({} if data.groups is None else {"group": data.groups})
        rows = zip(*columns.values(), strict=True)
        write_atomically(self.path / "splits.csv", csv_text(list(columns), rows).encode())
        self.trials.path.touch()
        for log in self._logs:
            log.mend()

    def needs_a_report(self) -> bool:
        """If it has none that is later than its result."""
        result = self.path / "result.json"
        return not self.report.exists() or self.report.stat().st_mtime <= result.stat().st_mtime

    def split_counts(self) -> Counter[tuple[str, str]]:
        """By label and split."""
        path = self.path / "splits.csv"
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                return Counter((from_csv(x["label"]), x["split"]) for x in csv.DictReader(file))
        except FileNotFoundError:
            return Counter()
        except (KeyError, TypeError, UnicodeDecodeError, csv.Error):
            raise InputError(f"{path} is damaged: it has no rows of label and split") from None

    def standing(self) -> Standing:
        path = self.path / "standing.json"
        return read_json(path, Standing) if path.exists() else Standing()

    def save_standing(self, standing: Standing) -> None:
        write_json(self.path / "standing.json", standing)

    def outcome(self) -> Outcome | None:
        """The last result, unless the model that it describes is gone or replaced."""
        path = self.path / "result.json"
        outcome = read_json(path, Outcome) if path.exists() else None
        return outcome if outcome and outcome.weights_digest == saved_digest(self.model) else None

    def save_outcome(self, outcome: Outcome) -> None:
        write_json(self.path / "result.json", outcome)

    def details(self, outcome: Outcome) -> Details | None:
        path = self.path / "test_details.json"
        details = read_json(path, Details) if path.exists() else None
        return details if details and details.weights_digest == outcome.weights_digest else None

    def save_details(self, details: Details) -> None:
        write_atomically(self.path / "test_details.json", msgspec.json.encode(details))

    def weights(self, name: str) -> bytes | None:
        path = self._weights_path(name)
        if not path.exists():
            return None
        try:
            safetensors.deserialize(content := path.read_bytes())
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return content

    def save_weights(self, name: str, content: bytes) -> None:
        write_atomically(self._weights_path(name), content)

    def trial_weights(self, record: Record) -> bytes:
        if (weights := self.weights(record.weights_name)) is None:
            raise InputError(f"the weights of trial {record.id} are missing from {self.path}")
        return weights

    def keep_only(self, *names: str) -> None:
        """Deletes the other weights of their kind. A name is a kind, a hyphen and a key."""
        for path in self.path.glob(f"weights/{names[0].partition('-')[0]}-*.safetensors"):
            if path.stem not in names:
                path.unlink()

    def _weights_path(self, name: str) -> Path:
        return self.path / "weights" / f"{name}.safetensors"


def _show(value: Any) -> str:
    return "not set" if value is None else str(value)
