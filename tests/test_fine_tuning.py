"""Training and searching from a pretrained backbone, whose weights are made up here."""

import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from msgspec.structs import replace
from sklearn.datasets import load_digits

import nas_jax
from nas_jax import InputError, nn, pretrained
from nas_jax.architecture import Candidate, Recipe, lay_out, parse, to_text
from nas_jax.cli import main
from nas_jax.data import read, split
from nas_jax.runs import jobs, shared_features, tuning
from nas_jax.runs.estimates import backbone_step_work
from nas_jax.runs.messages import Fit, Trial
from nas_jax.searchers import METHODS
from nas_jax.searchers.backbone_space import backbone_space
from nas_jax.training import Agent, Trainer
from tests import instant_pool, resnets
from tests.searching import log_of, search

SMALL = parse("resize(12,12) C8k3 M C8k3 G dense(8) relu")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = resnets.write(tmp_path_factory.mktemp("weights") / "mine", resnets.made_up_state())
    Path(folder, "README.md").write_text("license: mit")
    return folder


def start_of(data):
    drawn = nn.flatten(nn.initial_weights(lay_out(SMALL, data.shape, data.classes), 5))
    return drawn | {"body.2.mean": np.linspace(-1, 1, 8, dtype="f")}


def trained(data, steps=3, **recipe):
    trainer = Trainer(SMALL, [Agent(Recipe(**recipe), 0, start_of(data))], data, data.train)
    trainer.advance(np.arange(steps), steps)
    return nn.flatten(trainer.variables())


def photos(count=60, side=32, channels=3):
    images = np.random.default_rng(0).integers(256, size=(count, side, side, channels), dtype="u1")
    return images, np.arange(count) % 3


def test_frozen_blocks_keep_their_weights_and_statistics(digits):
    start, end = start_of(digits), trained(digits, frozen=1, weight_decay=0.1)
    for path, array in end.items():
        assert np.array_equal(array, start[path]) == path.startswith(("body.1.", "body.2."))


def test_the_heads_rate_is_a_multiple_of_the_others(digits):
    start = start_of(digits)
    plain, faster = (
        trained(digits, 1, optimizer="sgd", learning_rate=0.1, head_rate_factor=x) for x in (1, 4)
    )
    for path in start:
        factor = 4 if path.startswith(("head.", "body.9.")) else 1
        change = plain[path] - start[path]
        np.testing.assert_allclose(faster[path] - start[path], factor * change, atol=1e-6)
        assert change.any()


@pytest.fixture
def fit(digits, tmp_path):
    digits.share(tmp_path / "data")

    def run(steps=6, shares=True, frozen=1, **recipe):
        trial = Trial(Candidate(SMALL, Recipe(frozen=frozen, **recipe), (8, 8)), steps)
        starts = (safetensors.numpy.save(start_of(digits)),)
        job = Fit(str(tmp_path / "data"), (trial,), (0,), starts=starts, shares_features=shares)
        done = jobs.fit(job, lambda _: None)
        return done.results[0], safetensors.numpy.load(done.weights[0])

    return run


@pytest.fixture
def computed(monkeypatch):
    calls, compute = [], shared_features.prefix_features
    monkeypatch.setattr(
        shared_features, "prefix_features", lambda *x: calls.append(x) or compute(*x)
    )
    return calls


@pytest.mark.parametrize("augmentation", [(), ("colour", "flip", "shift")])
@pytest.mark.parametrize("frozen", [1, 2])
def test_a_trial_on_shared_features_equals_one_without(fit, augmentation, frozen):
    # One batch, under the seed that the features' order has, holds the same images either way.
    recipe = {"optimizer": "sgd", "learning_rate": 0.5, "augmentation": augmentation}
    (shared, ours), (alone, theirs) = (fit(1, x, frozen, **recipe) for x in (True, False))
    assert (shared.frozen_seconds > 0, alone.frozen_seconds) == (True, 0)
    assert shared.validation_loss == pytest.approx(alone.validation_loss, abs=1e-5)
    assert ours.keys() == theirs.keys()
    for path, array in ours.items():
        np.testing.assert_allclose(array, theirs[path], atol=1e-5)


def test_features_are_computed_once_for_all_trials(fit, computed):
    first, _ = fit()
    count = len(computed)
    fit(learning_rate=0.01)
    assert (fit()[0].validation_loss, len(computed)) == (first.validation_loss, count)
    fit(steps=8)
    assert len(computed) == count + 2 * 64 // 32
    fit(augmentation=("flip",))  # which shares those of validation
    assert len(computed) == count + 4 + 6 * 64 // 32


def test_features_keep_within_their_bounds(fit, computed, tmp_path, monkeypatch):
    wanted = fit(augmentation=("flip",))[0].validation_loss
    monkeypatch.setattr(shared_features, "MOST_BYTES", 100_000)
    for _ in range(2):
        assert fit(augmentation=("flip",))[0].validation_loss == wanted
        assert 0 < sum(x.stat().st_size for x in tmp_path.glob("data/features/*")) <= 100_000
    monkeypatch.setattr(shared_features, "TRIAL_BYTES", 100_000)
    computed.clear()
    assert (fit()[0].status, computed) == ("ok", [])


def test_every_point_of_the_space_opens_with_the_backbone(weights):
    backbone, rng = pretrained.load(weights), np.random.default_rng(0)
    space, seen = backbone_space((30, 90, 1), backbone.parts), set()
    for _ in range(200):
        candidate = space.candidate(point := space.draw(rng))
        assert parse(to_text(candidate.architecture)) == candidate.architecture
        shapes = lay_out(candidate.architecture, (30, 90, 1), 4).weights
        for path, array in backbone.weights_for(candidate.architecture, (30, 90, 1)).items():
            assert shapes[path].shape == array.shape
        cut = backbone.blocks_in(candidate.architecture)
        assert candidate.recipe.frozen <= cut == space.choices(point)["cut"]
        seen.add((cut, candidate.recipe.frozen))
    assert seen == {(cut, frozen) for cut in range(2, 6) for frozen in range(cut + 1)}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_starts_each_training_from_the_backbone(world, tmp_path, weights, method):
    options = {"method": method, "max_trials": 9, "max_params": 1_500_000}
    outcome = search(tmp_path, photos(), pretrained=weights, **options)
    assert (outcome.pretrained.source, outcome.search.trials > 2) == ("mine", True)
    assert max(trial["parameters"] for trial in log_of(tmp_path)) <= 1_500_000
    for job in world.jobs:
        if isinstance(job, Fit) and job.trials[0].parent is None:
            assert "body.5.1.0.kernel" in safetensors.numpy.load(job.starts[0])
            assert job.shares_features != job.send_checkpoints


@pytest.mark.parametrize("speed", [3e9, 3e10])
def test_on_a_slow_machine_the_winner_still_has_time_to_train(
    monkeypatch, tmp_path, weights, speed
):
    data = split(read(photos()), 0, lambda _: None)
    instant_pool.install(monkeypatch, pace=lambda x: backbone_step_work(x.candidate, data) / speed)
    outcome = search(tmp_path, photos(), method="auto", pretrained=weights, time_budget=100)
    assert outcome.steps >= 60
    assert outcome.seconds <= 100


@pytest.mark.usefixtures("world")
def test_a_run_resumes_with_the_same_weights_wherever_they_lie(tmp_path, weights, monkeypatch):
    first = search(tmp_path / "run", pretrained=weights, max_trials=2)
    monkeypatch.chdir(tmp_path)
    resnets.write(moved := Path("resnet18"), resnets.made_up_state())  # a path is never a name
    assert search(tmp_path / "run", pretrained=moved, max_trials=2) == first
    other = resnets.write(tmp_path / "other", resnets.made_up_state(seed=1))
    with pytest.raises(InputError, match=f"pretrained_digest was {first.pretrained.digest}"):
        search(tmp_path / "run", pretrained=other, max_trials=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("search --pretrained=W --preset=paper", "trains from scratch"),
        ("search --pretrained=W --space=compact", "has its own space"),
        ("search --space=backbone", "needs pretrained"),
        ("search --pretrained=W --max_params=1000", "cannot be met"),
        ("train --arch=resnet18 --frozen=2", "frozen needs pretrained"),
        ("train --pretrained=W --frozen=6", "has only 5 blocks"),
        ("train --pretrained=W --arch=resnet50", "does not open with the layers of mine"),
    ],
)
@pytest.mark.usefixtures("world")
def test_flags_that_disagree_are_refused(tmp_path, weights, capsys, flags, message):
    assert main([*flags.replace("=W", f"={weights}").split(), f"--workdir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run.json").exists()


def test_only_a_few_photos_get_the_advice(digits):
    def advice(images, labels):
        return tuning.advice(split(read((images, labels)), 0, lambda _: None))

    images, labels = photos()
    assert "--pretrained=resnet18" in advice(images, labels)
    assert advice(images[..., :1].astype("u2") * 200, labels)
    assert not advice(images // 4 + images[:1] // 2, labels)  # the subject always has one place
    assert not advice(*photos(channels=5))
    assert not advice(*photos(15_000, channels=1))
    assert not tuning.advice(digits)


@pytest.mark.usefixtures("world")
def test_the_advice_is_said_at_the_start_and_in_the_report(tmp_path, weights):
    from nas_jax.report import write_report

    cases = {"plain": {}, "paper": {"preset": "paper"}, "tuned": {"pretrained": weights}}
    cases["small"] = {"max_params": 100_000}
    for name, options in cases.items():
        said, options = [], options | {"workdir": tmp_path / name, "max_trials": 2}
        nas_jax.search(photos(), progress=said.append, **options)
        page = write_report(tmp_path / name).read_text(encoding="utf-8")
        for text in page, " ".join(said[:8]):
            assert ("is likely to do better" in text) == (name == "plain")


def test_from_deep_grey_images_to_an_export_that_names_its_source(tmp_path, weights, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digits = load_digits()
    np.savez(
        "deep.npz", x_train=(digits.images[:400] * 4000).astype("u2"), y_train=digits.target[:400]
    )
    limits = {"max_trials": 2, "max_params": 100_000, "max_flops": 10**8, "max_steps": 120}
    recipe = {"frozen": 1, "learning_rate": 0.006}  # made-up weights have all to learn
    outcome = search("run", "deep.npz", method="auto", pretrained=weights, **recipe, **limits)
    assert outcome.test_accuracy > 0.5
    assert all(trial["frozen_seconds"] for trial in log_of(Path("run")))
    assert nas_jax.evaluate("run", "deep.npz").accuracy == outcome.test_accuracy
    model, backbone = nas_jax.Model.load("run"), pretrained.load(weights)
    assert model.pretrained == outcome.pretrained == backbone.provenance
    np.testing.assert_array_equal(model.weights["body.2.mean"], backbone.weights["body.2.mean"])

    nas_jax.export_model("run", output="model.onnx")
    recorded = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    facts = json.loads(recorded["pretrained"])
    assert facts == {"source": "mine", "digest": backbone.provenance.digest, "licence": "mit"}
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert all(fact in page for fact in facts.values())

    again = nas_jax.train(
        "deep.npz", workdir="again", from_run="run", max_steps=1, label_smoothing=0
    )
    assert (again.pretrained, again.recipe) == (
        outcome.pretrained,
        replace(outcome.recipe, label_smoothing=0),
    )
    page = Path("again/report.html").read_text(encoding="utf-8")
    command = html.unescape(re.search('<pre id="command">(.*)</pre>', page)[1])
    assert main(shlex.split(command)[1:]) == 0
    assert (
        json.loads(Path("again-again/result.json").read_text())["weights_digest"]
        == again.weights_digest
    )
