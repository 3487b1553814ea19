"""The report's figures, its text, and its looks in a browser."""

import html
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import binomtest

import nas_jax
from nas_jax import InputError, RunError
from nas_jax.architecture import parse
from nas_jax.cli import main
from nas_jax.data import read, split
from nas_jax.report import write_report
from nas_jax.report.network import stages_of
from nas_jax.runs import messages
from nas_jax.runs.details import interval_of, wilson_interval
from nas_jax.runs.folder import Folder
from tests import instant_pool
from tests.models import AWKWARD_NAMES
from tests.pictures import picture
from tests.searching import search


def page_of(workdir):
    return (workdir / "report.html").read_text(encoding="utf-8")


def command_in(workdir):
    return shlex.split(html.unescape(re.search(r'"command">(.*?)</pre>', page_of(workdir))[1]))


def made_up_run(workdir, monkeypatch, classes, trials):
    """Of made-up scores, with guesses that are right four times in five."""

    def tested(job):
        labels = np.load(f"{job.data}/labels.npy")[np.load(f"{job.data}/{job.split}.npy")]
        rng = np.random.default_rng(0)
        guesses = (
            labels + (rng.random(len(labels)) < 0.2) * rng.choice([1, 7], len(labels))
        ) % classes
        right, chances = float(np.mean(guesses == labels)), rng.random(len(labels)).tolist()
        return messages.Tested(right, right, 0, 1.0, guesses.tolist(), chances)

    instant_pool.install(monkeypatch)
    monkeypatch.setattr(instant_pool, "tested", tested)
    monkeypatch.setattr("os.fsync", lambda _: None)
    names = [*AWKWARD_NAMES[1:], "long " * 30, *(f"class {x}" for x in range(classes))][:classes]
    data = {"x_train": picture(0, shape=(3000, 8, 8, 3)), "y_train": np.arange(3000) % classes}
    outcome = search(workdir, data | {"class_names": names}, method="random", max_trials=trials)
    write_report(workdir)
    return outcome


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 9), (640, 734), (50, 50)])
def test_the_interval_is_wilsons(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(expected, abs=1e-6)


def test_images_that_agree_within_a_group_count_once(arrays):
    groups = {"id_train": np.arange(700), "id_test": 1000 + np.arange(1001) // 7}
    data = split(read(arrays | groups, group="id"), 0, lambda _: None)
    labels = data.labels[data.test]
    for is_wrong, count in (groups["id_test"] % 11 == 0, 143), (np.arange(1001) % 11 == 0, 1001):
        tested = messages.Tested(0, 0, 0, 1, (labels + is_wrong).tolist(), [])
        assert interval_of(tested, data) == pytest.approx(
            wilson_interval(10 / 11, count), abs=0.002
        )


def test_two_groups_that_happen_to_agree_give_no_narrow_interval(arrays):
    groups = {"id_train": np.arange(700), "id_test": 1000 + np.arange(1001) // 501}
    data = split(read(arrays | groups, group="id"), 0, lambda _: None)
    guesses = data.labels[data.test] + (np.arange(1001) % 5 == 0)
    low, high = interval_of(messages.Tested(0, 0, 0, 1, guesses.tolist(), []), data)
    assert high - low > 0.25


def test_a_trainings_report_has_its_scores_and_a_command_that_repeats_it(
    arrays, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = [*AWKWARD_NAMES, *"fghij"]
    np.savez("my $data.npz", **arrays, class_names=names)
    flags = (
        "--arch=C8k3 M",
        "--learning_rate=0.02",
        "--augmentation=shift",
        "--seed=3",
        "--epochs=4",
    )
    assert main(["train", f"--data={tmp_path}/my $data.npz", "--workdir=runs/a", *flags]) == 0
    folder = Folder("runs/a")
    outcome, page = folder.outcome(), page_of(folder.path)
    assert page.index(f"{outcome.test_accuracy:.1%}") < page.index("Recall by class")
    assert "<script" not in page
    assert str(tmp_path) not in page + (folder.path / "run.json").read_text()
    assert all(source.startswith("data:") for source in re.findall(r'src="(.*?)"', page))
    matrix = re.search(r'class="matrix".*?</table>', page, re.DOTALL)[0]
    shown = np.array(re.findall(r'">(\d+)</td>', matrix), int).reshape(10, 10)
    assert shown.tolist() == nas_jax.evaluate("runs/a", "my $data.npz").confusion
    found = nas_jax.predict("runs/a", "my $data.npz").probabilities
    wrong = np.sort(found.max(1)[found.argmax(1) != arrays["y_test"]])[::-1]
    chances = [mistake.probability for mistake in folder.details(outcome).mistakes]
    np.testing.assert_allclose(chances, wrong[:18], atol=1e-5)
    assert len(folder.curves.read()) > 2

    monkeypatch.chdir("runs")
    assert main(command_in(folder.path)[1:]) == 0
    assert Folder("a-again").outcome().weights_digest == outcome.weights_digest


@pytest.mark.usefixtures("world")
def test_a_searchs_command_gives_the_same_run(tmp_path, monkeypatch):
    options = {"max_trials": 3, "method_settings": "avoid_repeats=true", "balance": False}
    search(tmp_path / "a", augmentation="none", trial_epochs=2, max_params=99_999, **options)
    write_report(tmp_path / "a")
    monkeypatch.chdir(tmp_path)
    assert main(command_in(tmp_path / "a")[1:]) == 0
    assert Folder("a-again").run() == Folder("a").run()


def test_a_run_that_is_still_going_or_has_failed_has_a_report(tmp_path, monkeypatch, capsys):
    def score(trial):
        if len(Folder(tmp_path).trials.read()) == 2:
            assert main(["report", f"--workdir={tmp_path}"]) == 0
            assert all(x in page_of(tmp_path) for x in ("Not yet", "Leading trial"))
        return instant_pool.made_up_score(trial)

    instant_pool.install(monkeypatch, score)
    monkeypatch.setattr("nas_jax.api.write_report", write_report)
    search(tmp_path, max_trials=4, workers=1)
    assert "report.html" in capsys.readouterr().out

    instant_pool.install(monkeypatch, lambda _: messages.Result(status="error", error="<b>why"))
    monkeypatch.setattr("nas_jax.api.write_report", write_report)
    with pytest.raises(RunError):
        search(tmp_path / "failed", max_trials=2)
    assert "&lt;b&gt;why" in page_of(tmp_path / "failed")
    with pytest.raises(InputError, match="holds no run"):
        write_report(tmp_path / "none")


@pytest.mark.parametrize("method", ["gsa", "auto"])
def test_a_stored_run_of_an_earlier_release_has_a_report(tmp_path, method):
    old = shutil.copytree(Path(__file__).parent / "stored" / method, tmp_path / "old")
    write_report(old)
    assert f"Trials finished with {method}" in page_of(old)


def test_a_finished_run_of_an_earlier_release_is_reported_scored_and_exported(tmp_path):
    old = shutil.copytree(Path(__file__).parent / "stored" / "finished", tmp_path / "old")
    outcome = nas_jax.train(workdir=old, arch="C4k3 M", epochs=2, learning_rate=0.03)
    assert outcome.test_interval is None  # the stored result, and not a new one
    assert all(x in page_of(old) for x in ("95% interval", "8\u00d78\u00d74", "YOUR_DATA"))
    assert nas_jax.evaluate(old).accuracy == outcome.test_accuracy
    done = nas_jax.export_model(old, output=tmp_path / "a.onnx", quantize="int8", data="digits")
    assert done.before.validation_accuracy == pytest.approx(outcome.validation_accuracy)


def test_a_stage_has_the_channels_that_leave_it():
    stages = stages_of(parse("concat[C8k3 | C16k5] Mk2 add[ | C24k3]"), (8, 8, 1), 3)
    assert [stage.shape for stage in stages] == [(8, 8, 1), (8, 8, 24), (4, 4, 24), (3,)]
    assert ("residual sum", 1) in stages[2].layers


def test_details_of_other_weights_are_not_shown(tmp_path, monkeypatch):
    outcome = made_up_run(tmp_path, monkeypatch, classes=30, trials=2)
    assert "The other 20 classes" in page_of(tmp_path)
    assert Folder(tmp_path).details(replace(outcome, weights_digest="0" * 16)) is None


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize(("classes", "trials"), [(2, 5), (100, 1000)])
def test_it_opens_offline_and_fits_a_laptop_and_a_phone(tmp_path, monkeypatch, classes, trials):
    from playwright.sync_api import sync_playwright

    outcome = made_up_run(tmp_path, monkeypatch, classes, trials)
    assert (tmp_path / "report.html").stat().st_size < 1_500_000
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        page.on("request", lambda request: events.append(request.url[:5]))
        for name in "dialog", "pageerror", "console":
            page.on(name, lambda event: events.append(str(event)))
        page.goto((tmp_path / "report.html").as_uri())
        for width in 1040, 390:
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert f"{outcome.test_accuracy:.1%}" in page.inner_text(".answer")
        assert AWKWARD_NAMES[1] in page.text_content("body")
        assert set(events) <= {"file:", "data:"}
