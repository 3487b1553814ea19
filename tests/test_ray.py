"""Real Ray clusters, which the tests start on loopback."""

import contextlib
import ipaddress
import os
import secrets
import signal
import socket
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import nas_jax
from nas_jax import InputError
from nas_jax.runs.ray_connection import on_loopback
from tests.commands import (
    answer_of,
    logged,
    run,
    scores_of,
    signal_when,
    start,
    wait_for,
    workers_under,
)

SEARCH = "search", "--method=gsa", "--max_trials=10", "--population=5", "--trial_epochs=3"
needs_ray = pytest.mark.full


@pytest.fixture(scope="module")
def on_one_worker(tmp_path_factory):
    run(*SEARCH, "--workers=1", f"--workdir={(workdir := tmp_path_factory.mktemp('one'))}")
    return workdir


@pytest.fixture
def cluster(monkeypatch):
    """Its head, which the driver joins, has no core. So the images must travel."""
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with on_loopback():
        head = {"num_cpus": 0, "_system_config": {"health_check_period_ms": 500}}
        started = Cluster(initialize_head=True, head_node_args=head)
        yield started
        started.shutdown()


def copies():
    return set(Path(tempfile.gettempdir()).glob("nas_jax-data-*/*/images.pixels"))


def worker_on(node):
    return workers_under(psutil.Process(node.all_processes["raylet"][0].process.pid))


def images_of(worker):
    return {Path(x.path) for x in worker.memory_maps() if x.path.endswith("images.pixels")}


@needs_ray
def test_nodes_join_and_are_lost_and_the_answer_stands(
    cluster, on_one_worker, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # so that trials take a while
    first, before = cluster.add_node(num_cpus=2), copies()
    process = start(*SEARCH, f"--workdir={tmp_path}", f"--ray_address={cluster.address}")
    wait_for(lambda: sum(bool(images_of(x)) for x in worker_on(first)) == 2, process)
    for worker in (stuck := worker_on(first)):
        worker.suspend()  # in mid-trial
    second = cluster.add_node(num_cpus=1)
    wait_for(lambda: logged(tmp_path), process)
    read = set.union(*map(images_of, worker_on(first) + worker_on(second)))
    assert (read, len(read)) == (copies() - before, 2)  # one for each node
    cluster.remove_node(first, allow_graceful=False)
    for worker in stuck:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()

    output, messages = process.communicate()
    assert process.returncode == 0, messages
    assert messages.count("so its job runs again") == 2, messages
    assert output.startswith("Architecture")
    assert answer_of(tmp_path) == answer_of(on_one_worker)


@needs_ray
def test_a_shared_pool_serves_two_sets_on_two_nodes(cluster, arrays, on_one_worker, tmp_path):
    before = copies()
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    options = {"method": "gsa", "max_trials": 10, "population": 5, "trial_epochs": 3}
    with nas_jax.SharedPool(ray_address=cluster.address) as pool:
        calls = [
            lambda: nas_jax.search(workdir=tmp_path / "a", pool=pool, **options),
            lambda: nas_jax.train(arrays, workdir=tmp_path / "b", pool=pool, arch="F32", epochs=40),
        ]
        _, trained = pool.map(lambda call: call(), calls)
    assert scores_of(tmp_path / "a") == scores_of(on_one_worker)
    assert trained.test_accuracy == nas_jax.evaluate(tmp_path / "b", arrays).accuracy > 0.8
    assert copies() <= before
    with pytest.raises(InputError, match="no node with a GPU"):
        nas_jax.search(workdir=tmp_path / "c", ray_address=cluster.address, platform="gpu")


@needs_ray
def test_auto_joins_the_cluster_that_this_machine_belongs_to(cluster, tmp_path, monkeypatch):
    cluster.add_node(num_cpus=1)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)  # so that no other cluster can be found
    flags = "--max_trials=1", "--max_steps=2", "--ray_address=auto"
    assert "Running on a Ray cluster" in run("search", f"--workdir={tmp_path}", *flags).stderr
    assert logged(tmp_path) == 1


@needs_ray
def test_a_local_cluster_stays_on_loopback_and_stops_whole(on_one_worker, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "filelock.py").write_text("raise SystemExit('the folder was run')")
    monkeypatch.setattr("tests.commands.COMMAND", (sys.executable, "-P", "-m", "nas_jax"))
    monkeypatch.chdir(tmp_path / "here")
    flags, addresses = (*SEARCH, f"--workdir={tmp_path}/run", "--ray_address=local"), set()

    def has_trials():
        if logged(tmp_path / "run") < 2:
            return False
        for process in psutil.Process().children(recursive=True):
            assert not any(word.endswith("dashboard.py") for word in process.cmdline())
            for link in process.net_connections():
                addresses.update(end.ip for end in (link.laddr, link.raddr) if end)
        return True

    status, messages, seconds = signal_when(flags, has_trials, signal.SIGTERM)
    assert (status, seconds < 10, "the same command resumes" in messages) == (143, True, True)
    assert addresses
    assert all(ipaddress.ip_address(x.removeprefix("::ffff:")).is_loopback for x in addresses)
    assert "Running on a Ray cluster" in run(*flags).stderr
    assert answer_of(tmp_path / "run") == answer_of(on_one_worker)


@needs_ray
def test_a_signal_to_all_of_a_local_cluster_ends_the_run_in_time(tmp_path):
    flags = "train", "--arch=F8", "--epochs=1000000", f"--workdir={tmp_path}", "--ray_address=local"
    process = start(*flags)
    wait_for((tmp_path / "weights" / "checkpoint.safetensors").exists, process)
    everyone = process, *process.children(recursive=True)
    for member in everyone:
        member.terminate()
    assert process.wait(10) == 143
    assert "the same command resumes" in process.communicate()[1]
    _, alive = psutil.wait_procs(everyone, timeout=3)
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in alive)


@needs_ray
def test_a_program_starts_one_local_cluster_after_another(tmp_path):
    first, second = (
        nas_jax.train(workdir=tmp_path / name, arch="F64", ray_address="local") for name in "ab"
    )
    assert first.test_accuracy == second.test_accuracy > 0.5
    assert "RAY_AUTH_TOKEN" not in os.environ


@needs_ray
def test_nothing_is_uploaded_under_uv(tmp_path, monkeypatch):
    hooks = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hooks}._get_uv_run_cmdline", lambda: ["uv", "run", "mine.py"])
    monkeypatch.setattr(f"{hooks}.hook", lambda _: pytest.fail("Ray would upload the folder"))
    assert nas_jax.train(workdir=tmp_path, arch="F64", ray_address="local").test_accuracy > 0.5


@needs_ray
def test_an_address_where_nothing_listens_is_refused_at_once(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot join a cluster"):
            nas_jax.search(workdir=tmp_path, ray_address=f"127.0.0.1:{ours.getsockname()[1]}")


def test_a_malformed_address_or_a_missing_extra_is_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="expected local, auto or HOST:PORT"):
        nas_jax.search(workdir=tmp_path, ray_address="head")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"\.\[ray\]"):
        nas_jax.search(workdir=tmp_path, ray_address="local")
    assert not list(tmp_path.iterdir())
