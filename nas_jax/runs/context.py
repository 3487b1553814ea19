"""What every stage of a run has at hand: data, folder, workers, the clock and a voice."""

import contextlib
import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import msgspec
import safetensors.numpy

from nas_jax.architecture import Candidate
from nas_jax.data import Dataset, Source
from nas_jax.options import Precision, RunOptions
from nas_jax.pretrained import Backbone
from nas_jax.pretrained.sources import PUBLISHED
from nas_jax.progress import duration
from nas_jax.runs import origin, tuning
from nas_jax.runs.estimates import Cost
from nas_jax.runs.folder import Folder
from nas_jax.runs.launch import Launched
from nas_jax.runs.machine import Machine
from nas_jax.runs.messages import Advanced, Event, Job
from nas_jax.runs.mirror import Mirror
from nas_jax.runs.pool import AT_ONCE, Pool
from nas_jax.runs.records import FORMAT, Budget, Origin, Outcome, Run
from nas_jax.runs.shared_pool import Share, SharedPool
from nas_jax.runs.sites import own_pool

QUIET_SECONDS = 10.0  # the longest that a run goes without a line of progress
# What a resume may change. Every other option makes another run.
_FREE = (
    *("time_budget", "max_trials", "iterations", "skip_bad", "curves"),
    *("workers", "platform", "devices", "ray_address", "mirror"),
    "pretrained",  # the weights are known by their digest, wherever they lie
)
_RECORDED_FLAGS = ("skip_bad", "platform", "devices", "workers", "curves", "preset")


@dataclasses.dataclass
class Context:
    options: RunOptions
    data: Dataset
    source: str | None
    data_notes: list[str]
    folder: Folder
    mirror: Mirror | None
    pool: Pool | Share
    machine: Machine
    progress: Callable[[str], None] | None
    started: float
    backbone: Backbone | None = None

    def __post_init__(self) -> None:
        self.standing = self.folder.standing()
        usual: Precision = "float32" if self.machine.is_cpu or self.options.preset else "bfloat16"
        self.precision = self.options.precision or usual
        self._said_at, self._shared_data = self.started, ""
        self._origin = self.started - self.standing.seconds
        loading = round(self.standing.loading_seconds + time.monotonic() - self.started, 2)
        self.standing = msgspec.structs.replace(self.standing, loading_seconds=loading)

    @property
    def seconds(self) -> float:
        """Spent on this run, by this process and those that it resumes."""
        return time.monotonic() - self._origin

    def resume(self, verb: str, derived: dict[str, Any], instead_of: tuple[str, ...] = ()) -> Run:
        """The folder's run if it is this one, or else a new one that is not yet written.

        A run is known by its options, and by what is `derived` from them, `instead_of` some.
        """
        options = msgspec.structs.asdict(self.options)
        fixed = {name: x for name, x in options.items() if name not in _FREE + instead_of}
        settings = {"verb": verb, "data": self.data.digest()} | fixed | derived
        provenance = self.backbone.provenance if self.backbone else None
        settings["pretrained_digest"] = provenance and provenance.digest
        defaults = msgspec.to_builtins(type(self.options)())
        run = self.folder.resume(settings, defaults) or Run(FORMAT, settings, self.precision)
        self.precision = run.precision
        if self.mirror:
            self.mirror.start()
        flags = {name: x for name in _RECORDED_FLAGS if (x := getattr(self.options, name, None))}
        if given := self.options.pretrained:
            flags["pretrained"] = (
                given if given in PUBLISHED else origin.path_from(self.folder, given)
            )
        facts = self.data.shape, self.data.classes, tuple(self.data_notes), provenance, self._advice
        return msgspec.structs.replace(run, origin=Origin(self.source, flags, *facts))

    def finished(self, budget: Budget) -> Outcome | None:
        """The stored result, if `budget` adds nothing to the one that it had."""
        outcome = self.folder.outcome()
        if outcome is None or budget.exceeds(outcome.budget):
            return None
        self.say("This run is finished; only a larger budget would extend it")
        return outcome

    def introduce(self) -> None:
        data = self.data
        self.say(f"Running on {self.machine.describe()}, in {self.precision}")
        for note in self.data_notes:
            self.say(note)
        self.say(
            f"{len(data.train)} training, {len(data.validation)} validation and {len(data.test)} "
            f"test images of {'x'.join(map(str, data.shape))}, in {data.classes} classes"
        )
        if self.backbone:
            source, _, licence = msgspec.structs.astuple(self.backbone.provenance)
            self.say(f"Starting from the weights {source}, whose licence is {licence}")
        if self._advice:
            self.say(self._advice)

    @functools.cached_property
    def _advice(self) -> str | None:
        return tuning.advice(self.data) if tuning.is_possible(self.options) else None

    def first_weights(self, candidate: Candidate) -> bytes | None:
        """Its pretrained ones."""
        if not self.backbone:
            return None
        weights = self.backbone.weights_for(candidate.architecture, self.data.shape)
        saved: bytes = safetensors.numpy.save(weights)
        return saved

    def steps_for(self, epochs: float, batch_size: int, images: int | None = None) -> int:
        return math.ceil(round(epochs * (images or len(self.data.train)) / batch_size, 6))

    def asked_steps(self, batch_size: int, images: int | None = None) -> int | None:
        """The training's length, if `epochs` or `max_steps` sets it."""
        epochs, limit = self.options.epochs, self.options.max_steps
        return min(self.steps_for(epochs, batch_size, images), limit or 2**62) if epochs else limit

    def shared_data(self) -> str:
        """Named by its digest, under which a worker or a node may keep it."""
        if not self._shared_data:
            self.data.share(folder := self.folder.shared_data / self.data.digest())
            mapped = Dataset.shared(folder).images  # so memory holds one copy
            self.data = dataclasses.replace(self.data, images=mapped)
            self._shared_data = str(folder)
        return self._shared_data

    def save_standing(self, **changes: Any) -> None:
        if self.standing.budget not in (Budget(), changes.get("budget", self.standing.budget)):
            changes["had_another_budget"] = True
        self.standing = msgspec.structs.replace(self.standing, seconds=self.seconds, **changes)
        self.folder.save_standing(self.standing)

    def end_search(self, reason: str, **changes: Any) -> None:
        self.save_standing(search_ended=reason, search_seconds=round(self.seconds, 1), **changes)

    def say(self, line: str) -> None:
        self._said_at = time.monotonic()
        if self.progress:
            self.progress(line)

    def remind(self, line: str) -> None:
        """Says `line` only if nothing has been said for a while."""
        if time.monotonic() - self._said_at > QUIET_SECONDS:
            self.say(line)

    def finish_job(
        self,
        title: str,
        make_job: Callable[[], Job],
        on_advance: Callable[[Advanced], None] = lambda _: None,
        until: float = math.inf,
        program: Hashable = None,
        cost: Cost = AT_ONCE,
    ) -> Event | None:
        """Runs one job alone. Returns its last event, or None if the clock reached `until`."""
        self.pool.submit(title, make_job, refresh=False, program=program, cost=cost)
        line = f"{title}: under way"
        while self.seconds < until:
            for _, event in self.pool.wait(min(until - self.seconds, 1.0)):
                if not isinstance(event, Advanced):
                    return event
                on_advance(event)
                left = duration(event.seconds_left)
                line = f"{title}: step {event.step}, loss {event.loss:.4f}, {left} left"
            self.remind(line)
        return None


@contextlib.contextmanager
def open_run(
    source: Source,
    workdir: str | os.PathLike[str],
    options: RunOptions,
    workers: Launched | SharedPool | None,
    progress: Callable[[str], None] | None,
    started: float,
    backbone: Backbone | None,
    check: Callable[[Dataset, Machine], None] | None = None,
) -> Iterator[Context]:
    """Nothing is written until the data has been read and has passed `check`."""
    opened: contextlib.AbstractContextManager[Pool | Share] = (
        workers.share() if isinstance(workers, SharedPool) else own_pool(workers, options, progress)
    )
    with opened as pool:
        folder = Folder(workdir)
        if folder.shared_data.exists():
            with folder:  # which clears a killed run's copy, whose room this one may need
                pass
        notes: list[str] = []
        dataset = origin.load(source, options, notes.append, progress, bool(backbone))
        machine = Machine(pool.describe(), options, pool.reach())
        if check:
            check(dataset, machine)
        place, say = origin.recorded(source, folder), progress or (lambda _: None)
        mirror = Mirror(options.mirror, folder, say) if options.mirror else None
        with folder, mirror or contextlib.nullcontext():
            folder.run()  # a newer format is named as such, before any other file is read
            given = options, dataset, place, notes, folder, mirror, pool, machine, progress
            context = Context(*given, started, backbone)
            del dataset, given
            yield context
