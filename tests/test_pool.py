"""The pool's order and retries, over links that the tests answer for, and the shared pool."""

import math
import threading
from multiprocessing import Pipe

import msgspec
import pytest

import nas_jax
from nas_jax import InputError, RunError
from nas_jax.runs.estimates import Cost
from nas_jax.runs.launch import End, Setup
from nas_jax.runs.messages import Advanced, Failed, Fitted, Ready
from nas_jax.runs.pool import Pool, Site
from tests.commands import scores_of

DONE = Fitted((), ())


class Link:
    def __init__(self, setup):
        self.setup, self.jobs, self.is_stopped = setup, [], False
        self.connection, self.far_end = Pipe()
        self.send = self.jobs.append

    def say(self, event):
        self.far_end.send(event if isinstance(event, End) else msgspec.msgpack.encode(event))

    def receive(self):
        return self.connection.recv()

    def is_spent(self):
        return False

    def stop(self):
        self.is_stopped = True


class Nodes(Site):
    def __init__(self, room=math.inf):
        self.links, self.room = [], room

    def start(self, setup):
        self.links.append(link := Link(setup))
        if sum(not x.is_stopped for x in self.links) <= self.room:
            link.say(Ready("cpu", "cpu", 1, None))
        return link

    def capacity(self, setup):
        return self.room


def settle(pool):
    return [event for _ in range(3) for event in pool.wait(0)]


def test_the_costliest_job_starts_first_and_waits_for_memory():
    pool = Pool([Setup()] * 2, site := Nodes())
    pool.free_memory = lambda sizes: 10 - sum(sizes)
    for name, cost in {"small": (1, 1), "long": (9, 6), "wide": (8, 6), "middling": (5, 2)}.items():
        pool.submit(name, lambda name=name: name, cost=Cost(*cost))
    settle(pool)
    assert [link.jobs for link in site.links] == [["long"], []]
    site.links[0].say(DONE)
    assert settle(pool) == [("long", DONE)]
    assert [link.jobs for link in site.links] == [["long", "wide"], ["middling"]]


def test_a_retry_waits_for_a_fresh_worker_and_lost_nodes_blame_no_candidate():
    pool = Pool([Setup()] * 2, site := Nodes())
    for name in "doomed", "quick":
        pool.submit(name, lambda name=name: name)
    settle(pool)
    site.links[1].say(DONE)
    site.links[0].say(End("died"))
    settle(pool)
    assert [link.jobs for link in site.links] == [["doomed"], ["quick"], ["doomed"]]

    def lose_nodes():
        for _ in range(20):
            (link,) = (x for x in site.links if "doomed" in x.jobs and not x.is_stopped)
            link.say(End("was lost", is_own=False))
            assert not settle(pool)

    with pytest.raises(RunError, match="lost 20 workers"):
        lose_nodes()


@pytest.mark.parametrize(
    ("ends", "fails"),
    [
        ([End("died")], False),
        ([End("hung"), Failed("crashed", "MemoryError")], True),
        ([End("died"), Advanced(1, 0, 0, b"checkpoint"), End("died")], False),
        ([End("died"), *[End("was lost", is_own=False)] * 8], False),
    ],
)
def test_only_a_second_end_of_its_own_fails_a_job(ends, fails):
    pool, events = Pool([Setup()], site := Nodes()), []
    pool.submit("key", lambda: "job")
    for end in ends:
        events += settle(pool)
        assert site.links[-1].jobs == ["job"]
        site.links[-1].say(end)
    events += settle(pool)
    assert [x.status for _, x in events if isinstance(x, Failed)] == ["crashed"] * fails
    assert site.links[-1].jobs == ["job"] * (not fails)
    assert all(link.is_stopped for link in site.links[:-1])


def test_one_worker_waits_for_the_next_node_and_the_pool_grows_with_it():
    pool = Pool([Setup()] * 6, site := Nodes(room=2))
    settle(pool)
    assert (pool.size, len(site.links)) == (2, 3)
    site.room = 10
    site.links[2].say(Ready("cpu", "cpu", 1, None))
    settle(pool)
    assert (pool.size, pool.idle) == (6, 6)


def test_workers_that_cannot_start_end_the_run_and_fail_no_candidate():
    pool = Pool([Setup()], site := Nodes(room=0))
    pool.submit("key", lambda: "job")
    for _ in range(3):
        site.links[-1].say(End("died"))
        assert not settle(pool)
    site.links[-1].say(End("died again"))
    with pytest.raises(RunError, match="could not start: it died again"):
        settle(pool)


def test_runs_side_by_side_have_the_trials_that_they_have_alone(tmp_path):
    options = {"method": "pso", "max_trials": 2, "trial_epochs": 1, "epochs": 1, "progress": None}
    together = threading.Barrier(2, timeout=60)

    def search(seed):
        together.wait()
        return nas_jax.search(workdir=tmp_path / str(seed), seed=seed, pool=pool, **options)

    def refused(changes):
        nas_jax.search(workdir=tmp_path / "refused", pool=pool, **changes)

    def endless_or_wrong(arch):
        together.wait()
        nas_jax.train(workdir=tmp_path / arch, arch=arch, epochs=10**6, pool=pool)

    with nas_jax.SharedPool(workers=2) as pool:
        with pytest.raises(InputError, match="too large to train"):
            pool.map(endless_or_wrong, ["F8", "F9000000 F9000000"])
        assert [outcome.seed for outcome in pool.map(search, [0, 1])] == [0, 1]
        with pytest.raises(InputError, match="give max_trials"):
            refused({"time_budget": 60})
        with pytest.raises(InputError, match="workers does not go with"):
            refused({"max_trials": 2, "workers": 1})
    with pytest.raises(InputError, match="not open"):
        refused({"max_trials": 2})
    nas_jax.search(workdir=tmp_path / "alone", seed=1, **options)
    assert scores_of(tmp_path / "1") == scores_of(tmp_path / "alone") != scores_of(tmp_path / "0")
