"""The training of one given network."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import safetensors.numpy

from nas_jax.architecture import (
    Architecture,
    Candidate,
    Recipe,
    from_json,
    named_network,
    parse,
    to_text,
)
from nas_jax.architecture.named import NAMES
from nas_jax.architecture.tree import count_blocks
from nas_jax.checking import checked
from nas_jax.data import Dataset
from nas_jax.errors import InputError
from nas_jax.options import TrainOptions
from nas_jax.pretrained import Backbone
from nas_jax.progress import brief
from nas_jax.runs import origin, tuning
from nas_jax.runs.context import Context
from nas_jax.runs.delivery import deliver, for_devices, train_long
from nas_jax.runs.estimates import layout_of, too_large, training_bytes
from nas_jax.runs.folder import Folder
from nas_jax.runs.machine import Machine
from nas_jax.runs.messages import Trial
from nas_jax.runs.overrides import changed_head, changed_recipe
from nas_jax.runs.records import Budget, Outcome, best_of

DEFAULT_EPOCHS = 10
_INHERITED = "split_seed", "label", "group", "test_share", "image_size"
# These reach a run's settings through its architecture, recipe and steps.
_FOLDED_IN = "epochs", "max_steps", "head", "capsule_dim", "preset", "trial"
# CapProNet's recipe, with the paper's warm restarts.
PAPER_RECIPE = Recipe("nesterov", 0.1, 128, 1e-4, schedule="sgdr", augmentation=("crop", "flip"))
PAPER_EPOCHS, PAPER_STEP_EPOCHS, WIDE_DECAY = 310, 500, 5e-4


def paper_recipe(arch: object) -> Recipe:
    is_wide = isinstance(arch, str) and arch.strip().lower().startswith("wrn")
    return (
        msgspec.structs.replace(PAPER_RECIPE, weight_decay=WIDE_DECAY) if is_wide else PAPER_RECIPE
    )


class Wanted(NamedTuple):
    """A training, as far as it is known before the data is read."""

    architecture: Architecture
    recipe: Recipe
    options: TrainOptions
    backbone: Backbone | None

    def candidate(self, data: Dataset) -> Candidate:
        architecture = self.architecture
        if self.backbone:
            architecture = tuning.with_a_size(architecture, data.shape)
        return Candidate(architecture, self.recipe, data.image_size)

    def require_fit(self, data: Dataset, machine: Machine) -> None:
        """Refuses a network that does not suit the backbone, the images or the memory."""
        candidate = self.candidate(data)
        if self.backbone:
            tuning.require_backbone(candidate, self.backbone)
        room = machine.memory * (1 if machine.is_cpu else machine.devices)
        if reason := too_large(training_bytes(candidate, data), room):
            raise InputError(f"the network is too large to train: {reason}")


def wanted(
    arch: str | os.PathLike[str] | Architecture | None,
    from_run: str | os.PathLike[str] | None,
    given: Mapping[str, Any],
    progress: Callable[[str], None] | None,
) -> Wanted:
    options, architecture = checked(given, TrainOptions), None
    recipe = tuning.RECIPE if options.pretrained else Recipe()
    if from_run is not None and arch is None:
        candidate, inherited = searched_candidate(from_run, options.trial)
        own = {name: value for name, value in given.items() if value is not None}
        options = checked(inherited | own, TrainOptions)
        architecture, recipe = candidate.architecture, candidate.recipe
    elif (
        from_run is not None
        or options.trial is not None
        or not (arch is not None or options.pretrained)
    ):
        raise InputError(
            "give either arch, or a search to train from (and perhaps its trial), or pretrained"
        )
    elif arch is not None:
        architecture = read_architecture(arch)
    options.require_agreement()
    recipe = changed_recipe(paper_recipe(arch) if options.preset else recipe, options)
    if backbone := tuning.backbone_of(options, progress):
        architecture = architecture or tuning.whole_network(backbone)
    assert architecture is not None
    return Wanted(changed_head(architecture, options), recipe, options, backbone)


def train(context: Context, wanted: Wanted) -> Outcome:
    candidate = for_devices(context, wanted.candidate(context.data))
    architecture, recipe, curves = candidate.architecture, candidate.recipe, wanted.options.curves
    size = candidate.recipe.batch_size
    published = PAPER_STEP_EPOCHS if recipe.schedule == "step" else PAPER_EPOCHS
    usual = published if context.options.preset else DEFAULT_EPOCHS
    steps = context.asked_steps(size) or context.steps_for(usual, size)
    settings = (
        {"architecture": to_text(architecture)}
        | dict.fromkeys(Recipe.__struct_fields__)
        | candidate.recipe.in_use()
    )
    # Where no rate depends on the length, a longer training carries on from a shorter one.
    settings["steps"] = None if recipe.schedule in ("sgdr", "constant") else steps
    run, budget = context.resume("train", settings, _FOLDED_IN), Budget(steps=steps)
    if outcome := context.finished(budget):
        return outcome

    checkpoint = context.folder.weights("checkpoint")
    if checkpoint and (done := int(safetensors.numpy.load(checkpoint)["step"])) > steps:
        raise InputError(f"{context.folder.path} has trained for {done} steps, more than {steps}")

    context.introduce()
    context.folder.begin(run, context.data)
    context.save_standing(budget=budget, diverged=False)
    verb = "Resuming" if checkpoint else "Training"
    parameters = layout_of(candidate, context.data).parameters
    context.say(f"{verb} {brief(to_text(architecture))}: {parameters:,} parameters, {steps} steps")
    if context.backbone:
        taken, blocks = (
            context.backbone.blocks_in(architecture),
            count_blocks(architecture.body.parts),
        )
        context.say(f"Of its {blocks} blocks, {taken} are pretrained and {recipe.frozen} frozen")
    context.pool.arrange([context.machine.training_setup()])
    trial, seed = Trial(candidate, steps), context.options.seed
    trained = train_long(context, trial, seed, "checkpoint", curves="full" if curves else "sampled")
    context.save_standing(diverged=trained.result.status == "diverged")
    return deliver(context, trained, budget)


def read_architecture(value: str | os.PathLike[str] | Architecture) -> Architecture:
    """From itself, its name, its text form, or a file with its JSON form."""
    if isinstance(value, Architecture):
        return value
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"arch must be text, a .json file or an Architecture, not {value!r}")
    if isinstance(value, str) and not value.lower().endswith(".json"):
        if network := named_network(value):
            return network
        try:
            return parse(value)
        except InputError as error:
            hint = f". The named networks are {NAMES}" if value.isidentifier() else ""
            raise InputError(f"{error}{hint}") from None
    try:
        return from_json(Path(value).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the architecture in {value}: {error}") from None


def searched_candidate(
    workdir: str | os.PathLike[str], trial: int | None
) -> tuple[Candidate, dict[str, Any]]:
    """A trial of the search in `workdir`, or else its winner, and the options that go with it.

    With another `split_seed`, images that chose the winner would be in the test split.
    """
    folder = Folder(workdir)
    run, outcome = folder.run(), folder.outcome()
    if run is None or not (plan := run.plan) or not (records := folder.trials.read()):
        raise InputError(f"{workdir} holds no trials of a search")
    if trial is None and outcome and outcome.search:
        trial = outcome.search.winner
    by_id = {record.id: record for record in records}
    if not (chosen := best_of(records, plan) if trial is None else by_id.get(trial)):
        wanted = "successful trial" if trial is None else f"trial {trial}"
        raise InputError(f"{workdir} has no {wanted}")
    inherited = {name: run.settings[name] for name in _INHERITED if name in run.settings}
    if run.origin and (weights := run.origin.flags.get("pretrained")):
        inherited["pretrained"] = origin.found_again(weights, folder)
    return chosen.candidate(), inherited
