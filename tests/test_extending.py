"""Users' own methods and spaces, as docs/extending.md writes them."""

import dataclasses
import functools
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import nas_jax
from nas_jax import InputError
from nas_jax.cli import main
from nas_jax.searchers import RandomSearch, Space, compact_space, paper_space
from tests import instant_pool
from tests.scripts import ROOT, table

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
*MODULES, SCRIPT = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = [shlex.split(line)[1:] for line in re.findall(r"^nas-jax .*", PAGE, re.MULTILINE)]


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for source in MODULES:
        assert len(source.splitlines()) < 40
        Path(source.split()[1]).write_text(source)
    yield
    for name in "climber", "towers":
        sys.modules.pop(name, None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needy(RandomSearch):
    keep: int


def search(**options):
    return nas_jax.search(
        **{"workdir": "run", "progress": None, "max_trials": 12, "method": "gsa"} | options
    )


@pytest.mark.parametrize("arguments", COMMANDS)
def test_the_manuals_commands_train_a_model(arguments):
    path = list(sys.path)
    assert main(arguments) == 0
    (result,) = Path("runs").glob("*/result.json")
    assert json.loads(result.read_text())["test_accuracy"] > 0.9
    assert sys.path == path


@pytest.mark.full
def test_the_manuals_comparison_pairs_the_method_with_gsa(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (command,) = re.findall(r"^python (.*)", PAGE, re.MULTILINE)
    smaller = "--seeds=2", "--population=2", "--iterations=1", "--epochs=1"
    subprocess.check_call([sys.executable, *shlex.split(command), *smaller])
    gsa, own, _ = table(Path("runs/first/errors.csv"))
    assert (own["method"], own["trainings"]) == ("climber:Climber", gsa["trainings"])
    assert "±" in own["error minus GSA's, paired by seed"]


def test_ask_and_tell_by_themselves():
    exec(SCRIPT, names := {})
    assert min(names["losses"].values()) < 0.03


def test_a_users_method_takes_settings_and_resumes_until_its_code_changes(monkeypatch):
    instant_pool.install(monkeypatch)
    own = {"method": "climber:Climber", "population": 3}
    search(**own, method_settings="keep=1")
    with pytest.raises(InputError, match=r"method_settings was \{'keep': 1\}"):
        search(**own, max_trials=20)
    assert search(**own, method_settings={"keep": 1}, max_trials=20).search.trials == 20

    before = Path("run/trials.jsonl").read_bytes()
    edit("climber", "s.loss", "-s.loss")
    with pytest.raises(InputError, match="no longer gives the trials"):
        search(**own, method_settings="keep=1", max_trials=30)
    assert Path("run/trials.jsonl").read_bytes() == before


def edit(module, old, new):
    source = (path := Path(f"{module}.py")).read_text()
    assert old in source
    path.write_text(source.replace(old, new))
    del sys.modules[module]


@pytest.mark.parametrize(
    "budget", [{"max_trials": 14}, {"max_trials": None, "iterations": 3}, {"time_budget": 200}]
)
@pytest.mark.parametrize(
    ("own", "module", "old", "new"),
    [
        ({"method": "climber:Climber"}, "climber", "s.loss", "-s.loss"),
        ({"method": "climber:Climber"}, "climber", "mutate(self.space, ", "(lambda x, _: x)("),
        (
            {"method": "climber:Climber"},
            "climber",
            "    keep:",
            "    criterion = 'accuracy'\n    keep:",
        ),
        ({"space": "towers:towers"}, "towers", "k3", "k1"),
        ({"space": "towers:towers", "method": "auto"}, "towers", "k3", "k1"),
    ],
)
def test_a_finished_run_does_not_pass_for_that_of_edited_code(
    monkeypatch, budget, own, module, old, new
):
    world, options = instant_pool.install(monkeypatch), {"population": 3} | own | budget
    first = search(**options)
    files, jobs = {x: x.read_bytes() for x in Path("run").glob("*.*")}, len(world.jobs)
    edit(module, "import dataclasses", "import dataclasses  # changes nothing")
    assert search(**options) == first
    edit(module, old, new)
    with pytest.raises(InputError, match="no longer gives the trials"):
        search(**options)
    assert ({x: x.read_bytes() for x in Path("run").glob("*.*")}, len(world.jobs)) == (files, jobs)


def test_python_takes_the_class_and_the_function_themselves(monkeypatch):
    class Mine(RandomSearch):
        pass

    instant_pool.install(monkeypatch)
    outcome = search(method=Mine, space=functools.partial(paper_space, max_depth=3, max_maps=1))
    assert outcome.search.method.endswith(".Mine")
    assert outcome.architecture.startswith("C1k")
    with pytest.raises(InputError, match="space was"):
        search(method=Mine, space=functools.partial(paper_space, max_depth=4, max_maps=1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "absent:Mine"}, "cannot import absent"),
        ({"method": "climber:Walker"}, "climber.py has no 'Walker'"),
        ({"method": "climber.py:Climber"}, "such as mine:Climber for mine.py"),
        ({"method": "climber:State"}, "not a subclass"),
        ({"method": "climber:Searcher"}, "does not define init"),
        ({"method": Needy}, "missing a required.*'keep'"),
        ({"space": lambda: None}, "not a function"),
        ({"space": lambda shape: Space(())}, "does not define candidate"),
        ({"space": "towers:dataclasses"}, "not a function"),
        ({"space": lambda shape: shape}, "not a Space"),
        ({"space": lambda s: dataclasses.replace(compact_space(s), shape=(9, 9, 1))}, "image size"),
        ({"method_settings": "avoid_repeat=true"}, "did you mean avoid_repeats"),
        ({"method_settings": "use_masses"}, "expected NAME=VALUE"),
        ({"method_settings": "global_pull=2"}, "global_pull=2: expected float <= 1"),
        ({"method_settings": "schedule=fast"}, "expected one of constant, linear"),
        ({"method_settings": "population=5"}, "not among the settings"),
    ],
)
def test_mistakes_are_named(monkeypatch, options, cause):
    instant_pool.install(monkeypatch)
    with pytest.raises(InputError, match=cause):
        search(**options)
    assert not Path("run/run.json").exists()
