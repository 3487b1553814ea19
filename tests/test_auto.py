"""The default search's rungs, plans and choices, over instant workers and a made-up clock."""

import itertools
import json

import numpy as np
import pytest
import safetensors.numpy

import nas_jax
from nas_jax import InputError
from nas_jax.architecture import Recipe, lay_out
from nas_jax.runs.auto.rounds import CPU_SPEED
from nas_jax.runs.estimates import step_work
from nas_jax.runs.folder import Folder
from nas_jax.runs.messages import Fit, Ready, Result
from nas_jax.searchers import JoinedSearch, Score, modern_space
from nas_jax.searchers.screen import Screen
from tests import instant_pool
from tests.searching import log_of, search, searched_trials
from tests.test_searchers import trajectory


def auto(workdir, data="digits", **options):
    return search(workdir, data, method="auto", **options)


def scored(error):
    return Result(status="ok", validation_loss=3 * error, validation_accuracy=1 - error)


def noise(count, side=8, classes=10):
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(count, side, side, 1), dtype=np.uint8), np.arange(
        count
    ) % classes


def round_of(workdir):
    return json.loads((workdir / "run.json").read_text())["plan"]["rounds"][-1]


@pytest.mark.usefixtures("world")
def test_it_is_the_default_except_under_a_papers_protocol(tmp_path):
    options = {"max_trials": 2, "progress": None}
    assert nas_jax.search(workdir=tmp_path / "a", **options).search.method == "auto"
    assert nas_jax.search(workdir=tmp_path / "b", preset="paper", **options).search.method == "gsa"
    with pytest.raises(InputError, match="needs a paper's method"):
        auto(tmp_path / "c", preset="paper")


@pytest.mark.parametrize("trials", [1, 2, 3, 5, 7, 12, 23, 60])
def test_max_trials_is_met_exactly(world, tmp_path, trials):
    outcome = auto(tmp_path, max_trials=trials)
    assert [trial["id"] for trial in log_of(tmp_path)] == list(range(trials))
    assert len(set(searched_trials(world))) == trials
    assert outcome.search.iterations >= 3 or trials < 12
    assert len(list(tmp_path.glob("weights/*"))) == 2


def test_the_best_of_each_rung_carry_on_from_their_weights_for_twice_as_long(world, tmp_path):
    outcome = auto(tmp_path, max_trials=30)
    log = log_of(tmp_path)
    rungs = [[x for x in log if x["rung"] == rung] for rung in range(log[-1]["rung"] + 1)]
    assert len(rungs) >= 3
    for lower, upper in itertools.pairwise(rungs):
        leaders = sorted(lower, key=lambda trial: trial["expected_error"])[: len(upper)]
        assert 2 <= len(upper) <= len(lower) / 2
        assert [(x["parent"], x["steps"], x["recipe"]) for x in upper] == [
            (x["id"], 2 * x["steps"], x["recipe"]) for x in leaders
        ]
    assert outcome.search.winner == min(rungs[-1], key=lambda x: x["expected_error"])["id"]

    jobs = [job for job in world.jobs if isinstance(job, Fit)]
    assert jobs[-1].trials[0].parent == outcome.search.winner
    for job in jobs:  # the made-up weights hold their trial's loss
        (trial,), (start,) = job.trials, job.starts
        given = start and safetensors.numpy.load(start)["loss"]
        assert given == (None if trial.parent is None else log[trial.parent]["validation_loss"])


@pytest.mark.parametrize(("others", "is_promoted"), [(0.5, False), (0.185, True)])
def test_the_last_rung_is_climbed_only_if_it_may_change_the_winner(
    monkeypatch, tmp_path, others, is_promoted
):
    asked = []

    def score(trial):
        asked.append(trial.candidate)
        return scored(0.2 if trial.candidate == asked[0] else others)

    instant_pool.install(monkeypatch, score)
    auto(tmp_path, noise(20_000), time_budget=120)
    highest = len(round_of(tmp_path)["rungs"]["promoted"])
    assert max(trial["rung"] for trial in log_of(tmp_path)) == highest - (not is_promoted) >= 0


def test_without_a_time_budget_no_timing_counts(monkeypatch, tmp_path):
    for name, pace in (
        ("steady", lambda _: 0.02),
        ("erratic", lambda t: int(t.digest(), 16) % 9 + 1),
    ):
        instant_pool.install(monkeypatch, pace=pace)
        auto(tmp_path / name, max_trials=20)
    steady, erratic = (
        [(x["architecture"], x["recipe"], x["expected_error"]) for x in log_of(tmp_path / name)]
        for name in ("steady", "erratic")
    )
    assert steady == erratic


def test_of_equal_scores_the_one_with_more_steps_left_ranks_higher(monkeypatch, tmp_path):
    def pace(trial):
        return 0.02 if "flip" in trial.candidate.recipe.augmentation else slow

    expected = {}
    for slow in 0.02, 0.04:
        instant_pool.install(monkeypatch, lambda _: scored(0.3), pace=pace)
        auto(tmp_path / str(slow), noise(20_000), time_budget=120)
        expected[slow] = [x["expected_error"] for x in log_of(tmp_path / str(slow))[:2]]
    assert expected[0.02][0] == expected[0.04][0]
    assert expected[0.04][1] > 1.04 * expected[0.02][1]


@pytest.mark.parametrize(("harm", "flips"), [(1.0, True), (1.02, True), (1.5, False)])
def test_the_first_design_yields_only_to_clear_evidence(monkeypatch, tmp_path, harm, flips):
    def score(trial):
        return scored(0.2 * (harm if "flip" in trial.candidate.recipe.augmentation else 1))

    instant_pool.install(monkeypatch, score)
    outcome = auto(tmp_path, max_trials=3)
    assert ("flip" in outcome.recipe.augmentation) == flips
    assert outcome.search.winner_was_a_start


@pytest.mark.parametrize("images", [100, 20_000, pytest.param(10**6, marks=pytest.mark.full)])
@pytest.mark.parametrize("seconds", [30, 300, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_time_budget_is_kept(world, tmp_path, images, seconds):
    outcome = auto(tmp_path, noise(images), time_budget=seconds)
    assert outcome.search.final_validation_accuracy is not None  # time was left for it
    assert world.now <= seconds
    assert outcome.search_seconds < 0.65 * seconds
    assert round_of(tmp_path)["scored"] <= 10 * seconds + 1000


def test_more_time_or_a_quicker_machine_starts_from_a_larger_network(monkeypatch, tmp_path):
    sizes = []
    for seconds, speed in (40, 1), (600, 1), (600, 30):

        def pace(trial, speed=speed):
            flops = lay_out(trial.candidate.architecture, (32, 32, 1), 10).flops
            return flops * trial.candidate.recipe.batch_size / 1e11 / speed

        instant_pool.install(monkeypatch, pace=pace)
        workdir = tmp_path / f"{seconds}-{speed}"
        auto(workdir, noise(20_000, 32), time_budget=seconds, max_trials=1)
        sizes.append(log_of(workdir)[0]["flops"])
    assert sizes == sorted(set(sizes))


def test_small_images_come_first_only_if_time_is_short_and_the_images_are_not(world, tmp_path):
    cases = {
        (32, 5000, None): True,
        (8, 5000, None): False,
        (32, 100, None): False,
        (32, 5000, 3): False,
    }
    for (side, count, epochs), shrinks in cases.items():
        auto(
            tmp_path / f"{side}-{count}-{epochs}", noise(count, side), time_budget=60, epochs=epochs
        )
        first, *_, last = world.jobs[-2].phases if world.jobs[-2].send_checkpoints else ()
        assert (first.side < 1, last.side, last.end) == (shrinks, 1, 1)


def test_the_last_epochs_are_not_shifted_if_the_subject_keeps_its_place(world, tmp_path):
    images, labels = noise(1000)
    aligned = images // 2 + np.uint8(120) * (np.arange(8) < 4)[:, None]
    for name, data, options, end in [
        ("aligned", aligned, {}, 0.75),
        ("unaligned", images, {}, 1),
        ("fixed", aligned, {"augmentation": "shift"}, 1),
    ]:
        auto(tmp_path / name, (data, labels), max_trials=1, epochs=20, **options)
        shifted = [phase.end for phase in world.jobs[-2].phases if not phase.is_still]
        assert max(shifted) == pytest.approx(end, abs=0.01)


@pytest.mark.parametrize("budgets", [{"max_trials": (6, 14)}, {"time_budget": (60, 400)}])
def test_a_larger_budget_adds_a_round_that_starts_from_the_winner(world, tmp_path, budgets):
    ((name, (small, large)),) = budgets.items()
    first, before = auto(tmp_path, **{name: small}), log_of(tmp_path)
    second, log = auto(tmp_path, **{name: large}), log_of(tmp_path)
    assert log[: len(before)] == before
    added = [(x["architecture"], x["recipe"]) for x in log[len(before) :] if x["round"] == 1]
    assert len(added) == len(log) - len(before) > 0
    assert (first.architecture, before[first.search.winner]["recipe"]) in added[:2]
    assert second.validation_accuracy >= first.validation_accuracy
    assert len(log) == large if name == "max_trials" else world.now <= large


@pytest.mark.usefixtures("world")
def test_the_users_choices_hold_in_every_trial(tmp_path):
    options = {"optimizer": "sgd", "learning_rate": 50, "augmentation": "none", "head": "capsule"}
    auto(tmp_path, max_trials=12, trial_epochs=2, batch_size=100, **options)
    for trial in log_of(tmp_path):
        recipe = trial["recipe"]
        assert (recipe["optimizer"], recipe["learning_rate"], recipe["augmentation"]) == (
            "sgd",
            50,
            [],
        )
        assert trial["architecture"].endswith("capsule")
        assert trial["steps"] == 24 * 2 ** trial["rung"]


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("space", ["compact", "blocks", "paper"])
def test_it_runs_in_other_spaces(tmp_path, space):
    assert auto(tmp_path, space=space, max_trials=9).search.trials == 9
    assert auto(tmp_path, space=space, time_budget=300).search.trials > 9


def test_an_accelerator_gets_larger_batches(monkeypatch, tmp_path):
    instant_pool.install(monkeypatch, found=Ready("gpu", "a GPU", 1, 2**36), pace=lambda _: 0.002)
    auto(tmp_path, noise(20_000, 32), time_budget=60)
    assert log_of(tmp_path)[0]["recipe"]["batch_size"] >= 256


@pytest.mark.usefixtures("world")
def test_without_halving_nothing_is_promoted(tmp_path):
    auto(tmp_path, max_trials=15, method_settings="use_halving=false")
    assert [trial["rung"] for trial in log_of(tmp_path)] == [0] * 15


def test_the_screen_knows_each_optimisers_rates_and_learns_a_tasks_own():
    screen = Screen()
    assert [screen.passes(Recipe(name, 1e-3)) for name in ("adamw", "nesterov")] == [True, False]
    rates = 4e-3, 8e-3, 0.016, 0.03
    trials = [
        (Recipe("adamw", rate, size), 0.6 if size == 16 else 0.1)
        for rate in rates
        for size in (16, 256, 512)
    ]
    learned = screen.learn(trials)
    unseen = Recipe("adamw", 0.012, 16), Recipe("adamw", 0.012, 256)
    assert [screen.passes(recipe) for recipe in unseen] == [True, True]
    assert [learned.passes(recipe) for recipe in unseen] == [False, True]
    assert screen.learn(trials[:5]) == screen


@pytest.mark.parametrize("screens", [True, False])
def test_ruinous_recipes_are_asked_for_only_without_the_screen(screens):
    space = modern_space((8, 8, 1))
    searcher = JoinedSearch(space, population=60, use_screen=screens)
    recipes = [space.candidate(x).recipe for x in trajectory(searcher, lambda _: 0.5, asks=1)]
    assert any(x.optimizer == "nesterov" and x.learning_rate <= 1e-3 for x in recipes) != screens


def test_gravity_beats_random_draws_and_a_converged_population_mutates_more():
    space = modern_space((32, 32, 3))
    goal = space.draw(np.random.default_rng(9))

    def error(point):
        return 0.1 + np.mean([ours != theirs for ours, theirs in zip(point, goal, strict=True)]) / 2

    def least(**settings):
        searcher = JoinedSearch(space, 6, 15, use_screen=False, **settings)
        return np.mean(
            [min(map(error, trajectory(searcher, error, seed, 15))) for seed in range(4)]
        )

    assert least() < 0.85 * least(use_gravity=False)

    searcher, rates = JoinedSearch(space, 4), []
    for errors in (0.1, 0.3, 0.5, 0.7), (0.1, 0.1, 0.101, 0.102):
        _, state = searcher.ask(searcher.init(), np.random.default_rng(0))
        state = searcher.tell(state, [Score(x, 1 - x) for x in errors])
        rates.append(searcher.describe(state)["mutation_rate"])
    assert rates[1] > 4 * rates[0]


def test_slow_trials_cost_iterations_and_not_rungs_and_a_resume_agrees(
    monkeypatch, tmp_path, digits
):
    def pace(trial):  # the probe and the rungs are as quick as planned
        is_slow = len(world.jobs) > 1 and trial.parent is None
        return step_work(trial.candidate, digits) / CPU_SPEED * (2 if is_slow else 1)

    world = instant_pool.install(monkeypatch, pace=pace)
    outcome = auto(tmp_path, noise(20_000), time_budget=900)
    rungs, log = round_of(tmp_path)["rungs"], log_of(tmp_path)
    assert outcome.search.iterations < 1 + rungs["iterations"]
    climbed = np.bincount([trial["rung"] for trial in log])[1:].tolist()
    assert climbed == rungs["promoted"][:-1] == [18, 6]  # the last has a clear leader

    (tmp_path / "result.json").unlink()
    standing = json.loads((tmp_path / "standing.json").read_text())
    (tmp_path / "standing.json").write_text(
        json.dumps(standing | {"search_ended": None, "seconds": 1})
    )
    assert auto(tmp_path, noise(20_000), time_budget=900).search.winner == outcome.search.winner
    assert log_of(tmp_path) == log


@pytest.mark.parametrize(
    ("name", "first", "second", "rounds"),
    [
        ("max_trials", 12, 13, 1),
        ("max_trials", 12, 40, 2),
        ("time_budget", 600, 610, 1),
        ("time_budget", 600, 2000, 2),
        ("time_budget", 900, 60, 2),
    ],
)
def test_a_killed_run_takes_another_budget_and_keeps_its_designs(
    monkeypatch, tmp_path, name, first, second, rounds
):
    def kill(line):
        if line.startswith("Trial 1"):
            raise KeyboardInterrupt

    world, data = instant_pool.install(monkeypatch), noise(20_000)
    with pytest.raises(KeyboardInterrupt):
        nas_jax.search(data, workdir=tmp_path, progress=kill, workers=2, **{name: first})
    outcome = auto(tmp_path, data, **{name: second})
    assert log_of(tmp_path)[-1]["round"] == rounds - 1
    assert len(round_of(tmp_path)["starts"]) >= 2
    assert world.jobs[-2].send_checkpoints
    assert name == "max_trials" or outcome.search_seconds < 0.65 * second


def test_a_winner_that_wins_again_carries_on_from_the_saved_model(world, tmp_path):
    first = auto(tmp_path, max_trials=1)
    assert first.weights_from == "training"
    auto(tmp_path, max_trials=2)
    final = [job for job in world.jobs if isinstance(job, Fit)][-1]
    loss = safetensors.numpy.load(final.starts[0])["loss"]
    assert 1 / (1 + loss) == first.validation_accuracy


@pytest.mark.usefixtures("world")
def test_trials_too_long_for_the_time_are_refused_after_the_first_timing(tmp_path):
    with pytest.raises(InputError, match="too short for even one trial"):
        auto(tmp_path, noise(20_000), trial_epochs=50, time_budget=60)


def test_a_round_has_the_same_trials_when_it_resumes_on_another_platform(monkeypatch, tmp_path):
    def trials(workdir):
        return sorted((x.id, x.architecture, x.steps) for x in Folder(workdir).trials.read())

    instant_pool.install(monkeypatch)
    nas_jax.search(workdir=tmp_path, max_trials=12, progress=None)
    unbroken, log = trials(tmp_path), tmp_path / "trials.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:1]))
    for name in "result.json", "standing.json":
        (tmp_path / name).unlink()
    instant_pool.install(monkeypatch, found=Ready("gpu", "a GPU", 1, 2**36))
    nas_jax.search(workdir=tmp_path, max_trials=12, progress=None)
    assert trials(tmp_path) == unbroken
