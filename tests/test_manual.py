"""The manual's links and commands. Its Python examples and the tutorial have tests of their own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from nas_jax import cli
from tests.pictures import write_set

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SMALLER = {
    r"--time_budget=\w+": "--max_trials=1",
    r"--data=(fashion_mnist|cifar10)": "--data=digits",
    "wrn28_10": "wrn10_1",
    r"--epochs=630": "--max_steps=3",
    r"nas-jax (search|train) ": r"\g<0>--max_steps=2 ",
    r'--arch="C32k3 M C64k5 A F100"': r"\g<0> --image_size=16",
}


def commands_in(page, start):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return re.findall(rf"(?:^|/)({start} .*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_flags_exist(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        assert (target := page.parent / (file or page.name)).exists()
        assert not anchor or anchor in anchors_of(target), (file, anchor)
    for command in commands_in(page, "nas-jax"):
        _, verb, *flags = shlex.split(command.partition(">")[0], comments=True)
        assert cli._parse(cli.VERBS[verb], flags)


@pytest.mark.full
@pytest.mark.parametrize(
    "pages", ["README", "docs/commands docs/export", "docs/capsules", "docs/pretrained"]
)
def test_the_commands_run_at_a_small_size(tmp_path, monkeypatch, pages):
    write_set(tmp_path / "photos", count=20)
    write_set(tmp_path / "new_photos", count=2, seed=1)
    found = (commands_in(ROOT / f"{page}.md", "nas-jax") for page in pages.split())
    script = "\n".join(command for commands in found for command in commands)
    for long, short in SMALLER.items():
        script = re.sub(long, short, script)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.check_call(["bash", "-exc", script], cwd=tmp_path)
    assert all((run / "report.html").exists() for run in (tmp_path / "runs").iterdir())


@pytest.mark.full
def test_the_experiments_take_the_flags_that_the_manual_gives_them():
    commands = {x for page in PAGES for x in commands_in(page, "python -m")}
    assert len(commands) > 10
    for command in commands:
        arguments = [sys.executable, *shlex.split(command)[1:], "--only_check_args"]
        subprocess.check_call(arguments, cwd=ROOT)
