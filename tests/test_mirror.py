"""Copies of a run folder: in another folder, and on a local S3 server."""

import contextlib
import itertools
import os
import shutil
import signal

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import nas_jax
from nas_jax import InputError, RunError
from nas_jax.runs import mirror
from nas_jax.runs.folder import Folder
from nas_jax.runs.messages import Result
from tests import instant_pool
from tests.commands import answer_of, logged, run, signal_when
from tests.searching import contents, log_of, search, searched_trials


def files_of(folder):
    return {path.relative_to(folder): content for path, content in contents(folder).items()}


def test_a_new_machine_carries_on_and_an_old_one_catches_up(monkeypatch, tmp_path):
    old, new, copy = (tmp_path / name for name in ("old", "new", "copy"))
    instant_pool.install(monkeypatch)
    first = search(old, max_trials=5, mirror=copy)
    assert files_of(copy) == files_of(old)
    (new / "notes.txt").parent.mkdir()
    (new / "notes.txt").write_text("private")
    (copy / "theirs.txt").write_text("kept")
    perfect = Result(status="ok", validation_loss=0.0, validation_accuracy=1.0)
    world = instant_pool.install(monkeypatch, lambda _: perfect)
    extended = search(new, max_trials=12, mirror=f"file://{copy}")
    assert extended.weights_digest != first.weights_digest
    with pytest.raises(InputError, match="holds another run than"):  # its model would be lost
        search(old, max_trials=12, mirror=copy)
    shutil.rmtree(old / "model")
    assert search(old, max_trials=12, mirror=copy) == extended
    assert len(searched_trials(world)) == 12 - 5
    (copy / "theirs.txt").unlink()
    assert files_of(copy) == files_of(old)


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("method", ["gsa", "auto"])
def test_a_copy_that_was_cut_at_any_file_resumes_to_the_same_run(tmp_path, monkeypatch, method):
    """The mirror is brought up to date after every third trial, and is kept at every stage."""
    stages, copy, move = [], tmp_path / "copy", LocalFileSystem.mv
    options, mirrors, count = {"method": method, "max_trials": 10}, [], itertools.count()

    def move_and_keep(self, *paths):
        move(self, *paths)
        stages.append(shutil.copytree(copy, tmp_path / f"stage{len(stages)}"))

    def save_and_copy(self, standing, save=Folder.save_standing):
        save(self, standing)
        if next(count) % 3 == 2:
            mirrors[0]._upload()

    with monkeypatch.context() as patch:
        follow = mirror.Mirror._follow
        patch.setattr(mirror, "PAUSE_SECONDS", 1000)
        patch.setattr(mirror.Mirror, "_follow", lambda x: (mirrors.append(x), follow(x)))
        patch.setattr(LocalFileSystem, "mv", move_and_keep)
        patch.setattr(Folder, "save_standing", save_and_copy)
        unbroken = search(tmp_path / "run", mirror=copy, **options)
    assert len(stages) > 20
    for stage in stages:
        resumed = search(workdir := stage.with_suffix(".run"), mirror=stage, **options)
        assert log_of(workdir) == log_of(tmp_path / "run")
        assert (resumed.search, resumed.weights_digest) == (
            unbroken.search,
            unbroken.weights_digest,
        )


@pytest.mark.usefixtures("world")
def test_nothing_that_is_not_this_run_is_overwritten(tmp_path):
    copy, other = tmp_path / "copy", tmp_path / "other"
    search(tmp_path / "first", max_trials=4, mirror=copy)
    search(other, max_trials=6)
    before = contents(copy), contents(other)
    with pytest.raises(InputError, match="holds another run than"):
        search(other, max_trials=6, mirror=copy)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        search(tmp_path / "empty", max_trials=4, seed=1, mirror=copy)
    with pytest.raises(InputError, match="the workdir itself"):
        search(other, max_trials=6, mirror=other)
    assert (contents(copy), contents(other)) == before

    for name, content, cause in [
        ("trials.jsonl", "rubbish\n", "copy/trials.jsonl is damaged"),
        ("run.json", '{"format": 99}', "newer nas_jax"),
        ("run.json", None, "no run.json"),
    ]:
        (copy / name).unlink()
        if content:
            (copy / name).write_text(content)
        before = contents(copy)
        with pytest.raises(InputError, match=cause):
            search(tmp_path / "fresh", max_trials=4, mirror=copy)
        assert (contents(copy), contents(tmp_path / "fresh")) == (before, {})


@pytest.mark.usefixtures("world")
def test_a_store_that_fails_costs_no_work(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="mirror nope://host/run cannot be used") as refusal:
        search(tmp_path / "run", max_trials=4, mirror="nope://me:sec/secret@host/run")
    assert "secret" not in str(refusal.value)

    def fail_later(self, path, content, pipe=LocalFileSystem.pipe_file):
        if logged(tmp_path / "run"):
            raise ConnectionError("no route")
        pipe(self, path, content)

    with monkeypatch.context() as patch:
        patch.setattr(LocalFileSystem, "pipe_file", fail_later)
        with pytest.raises(RunError, match=r"the run is finished in .* no route"):
            search(tmp_path / "run", max_trials=4, mirror=tmp_path / "copy")
    search(tmp_path / "run", max_trials=4, mirror=tmp_path / "copy")
    assert files_of(tmp_path / "copy") == files_of(tmp_path / "run")


@pytest.mark.usefixtures("world")
def test_a_damaged_or_emptied_folder_never_spoils_its_mirror(tmp_path):
    workdir, copy = tmp_path / "run", tmp_path / "copy"
    search(workdir, max_trials=4, mirror=copy)
    before = contents(copy)
    (workdir / "trials.jsonl").write_text("rubbish\n")
    with pytest.raises(InputError, match="damaged"):
        search(workdir, max_trials=4, mirror=copy)
    for path in workdir.glob("[a-z]*"):
        (shutil.rmtree if path.is_dir() else os.unlink)(path)
    search(workdir, max_trials=4, seed=1)
    with pytest.raises(InputError, match="holds another run than"):
        search(workdir, max_trials=4, seed=1, mirror=copy)
    assert contents(copy) == before


def test_a_machine_stops_copying_once_another_has_taken_over(world, tmp_path):
    old, copy, taken = tmp_path / "old", tmp_path / "copy", []
    search(old, max_trials=4, mirror=copy)

    def take_over(line):
        if line.startswith("Resuming"):
            search(tmp_path / "new", max_trials=6, mirror=copy)
            taken.append(contents(copy))

    with pytest.raises(RunError, match="another process has taken it over"):
        nas_jax.search(workdir=old, method="gsa", max_trials=30, mirror=copy, progress=take_over)
    assert taken == [contents(copy)]
    with pytest.raises(InputError, match="holds another run than"):
        search(old, max_trials=30, mirror=copy)


@contextlib.contextmanager
def s3_server(monkeypatch):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, "test")
    try:
        yield fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
    finally:
        server.stop()


@pytest.mark.full
def test_a_run_that_is_pre_empted_twice_comes_back_from_s3(tmp_path, monkeypatch):
    flags = "search", "--method=pso", "--max_trials=8", "--trial_epochs=2"
    mirrored, first, second = (*flags, "--mirror=s3://runs/a"), tmp_path / "1", tmp_path / "2"
    with s3_server(monkeypatch) as store:
        assert "cannot be used" in run(*mirrored, f"--workdir={tmp_path}/0", status=2).stderr
        store.mkdir("runs")

        def copied():
            path = "runs/a/trials.jsonl"
            return store.cat_file(path).count(b"\n") if store.exists(path) else 0

        signal_when([*mirrored, f"--workdir={first}"], copied, signal.SIGKILL)
        before = copied()
        arguments = *mirrored, f"--workdir={second}"
        _, messages, seconds = signal_when(arguments, lambda: logged(second) > before, 15)
        assert f"Resuming after {before} trials" in messages
        assert (copied(), seconds < 10) == (logged(second), True)
        run(*mirrored, f"--workdir={tmp_path}/3")
        store.get("runs/a", str(tmp_path / "downloaded"), recursive=True)
    run(*flags, f"--workdir={tmp_path}/unbroken")
    assert answer_of(tmp_path / "3") == answer_of(tmp_path / "unbroken")
    assert files_of(tmp_path / "downloaded") == files_of(tmp_path / "3")
