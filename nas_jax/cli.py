"""The `nas-jax` command: flags in, one call of the API, text out."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import msgspec
from absl import flags

from nas_jax import api, stopping
from nas_jax.checking import require_known
from nas_jax.errors import InputError, RunError
from nas_jax.files import json_text
from nas_jax.options import (
    LABEL,
    SKIP_BAD,
    DataOptions,
    ExportOptions,
    GradeOptions,
    SearchOptions,
    TrainOptions,
)
from nas_jax.progress import brief, counted

if TYPE_CHECKING:
    from nas_jax.runs.records import Outcome

DATA = {"data": "a folder, zip or table of images, an .npz, a TFDS name, or digits (the default)"}
SKIP = {"skip_bad": SKIP_BAD}
WORKDIR = {"workdir": "the run's folder; the same command on it resumes"}
MODEL = {"model": "a model's folder, or the run folder that holds it"}
NOTABLE_GAP = 0.01
RESUMING = "the same command resumes a search or a training"
SWITCHES = {"json"} | {
    field.name
    for options in (SearchOptions, TrainOptions, GradeOptions, ExportOptions)
    for field in msgspec.structs.fields(options)
    if get_args(field.type)[0] in (bool, bool | None)
}


def _search(**given: Any) -> str:
    return _summary(api.search(**given), given["workdir"])


def _train(**given: Any) -> str:
    return _summary(api.train(from_run=given.pop("from", None), **given), given["workdir"])


def _grade(json: bool = False, **given: Any) -> str:
    if "calibrate" in given or "output" in given:
        return _calibrate(json, **given)
    assessment = api.grade(**given)
    return json_text(assessment) if json else assessment.explain()


def _calibrate(json: bool, calibrate: str = "", output: str = "", **given: Any) -> str:
    if not (calibrate and output) or given.keys() - {"tables", "full_epochs"}:
        raise InputError("--calibrate and --output go together, and with no setting to grade")
    done = api.calibrate(calibrate, output=output, **given)
    if json:
        return json_text({key: value for key, value in done._asdict().items() if key != "tables"})
    return (
        f"Calibrated on {done.runs} trainings, skipping {done.skipped} other runs\n"
        f"Held-out trainings graded correctly: {done.correct_before:.0%} before, "
        f"{done.correct_after:.0%} after\nGrade with --tables={output}"
    )


def _inspect(json: bool = False, **given: Any) -> str:
    found = api.inspect(**given)
    return json_text(found) if json else found.explain()


def _predict(model: str, data: Any = "digits", skip_bad: bool = False) -> Iterator[str]:
    for place, part in enumerate(api.loaded(model).stream(data, skip_bad, api.to_stderr)):
        yield part.to_csv(header=not place).removesuffix("\n")


def _export(json: bool = False, **given: Any) -> str:
    if not given.get("output"):
        raise InputError(f"--output is required: {VERBS['export'].flags['output']}")
    done = api.export_model(**given)
    return json_text(done) if json else done.explain()


def _report(workdir: str) -> str:
    return str(api.write_report(workdir))


def _evaluate(json: bool = False, **given: Any) -> str:
    result = api.evaluate(**given)
    if json:
        return json_text(result)
    left_out = f"\nLeft out {result.left_out} that the model was trained or selected on"
    score = f"Accuracy {result.accuracy:.2%} on {result.images} images"
    return score + left_out if result.left_out else score


def _summary(outcome: Outcome, workdir: str) -> str:
    rows = {"Architecture": brief(outcome.architecture), "Parameters": f"{outcome.parameters:,}"}
    if start := outcome.pretrained:
        rows["Pretrained"] = f"{start.source}, whose licence is {start.licence}"
    if search := outcome.search:
        rows["Search"] = (
            f"{counted(search.trials, 'trial')} over {counted(search.iterations, 'iteration')}; "
            f"the winner's trial scored {search.validation_accuracy:.2%} on validation"
        )
        for place, point in enumerate(search.front):
            rows[" " * place if place else "Front"] = (
                f"trial {point.trial}: {point.validation_accuracy:.2%} with "
                f"{point.parameters:,} parameters and {point.flops:,} FLOPs"
            )
    rows["Validation accuracy"] = f"{outcome.validation_accuracy:.2%}"
    rows["Test accuracy"] = f"{outcome.test_accuracy:.2%} on {outcome.test_images} images"
    if interval := outcome.test_interval:
        rows["Test accuracy"] += f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})"
    balanced = outcome.balanced_test_accuracy
    if balanced is not None and abs(balanced - outcome.test_accuracy) >= NOTABLE_GAP:
        rows["Test accuracy"] += f"; {balanced:.2%} if each class counts alike"
    rows["Model"] = str(Path(workdir, "model"))
    rows["Report"] = str(Path(workdir, "report.html"))
    return "\n".join(f"{name.strip():<21}{value}" for name, value in rows.items())


def _help_of(options: type[msgspec.Struct]) -> dict[str, str]:
    fields = msgspec.json.schema(options)["$defs"][options.__name__]["properties"]
    inherited = getattr(options.__mro__[1], "__struct_fields__", ())
    return {
        name: fields[name]["description"] for name in sorted(fields, key=inherited.__contains__)
    }


class Verb(NamedTuple):
    purpose: str
    run: Callable[..., str | Iterator[str]]
    flags: dict[str, str]
    needs_first_flag: bool = True
    takes_files: bool = False  # after its flags, as a shell gives them for *.jpg


VERBS = {
    "search": Verb(
        "search for a network, train the winner and save it",
        _search,
        WORKDIR | DATA | _help_of(SearchOptions),
    ),
    "train": Verb(
        "train one network and save it",
        _train,
        WORKDIR
        | DATA
        | {
            "arch": 'a name such as resnet18, text such as "C32k3 M F100", or a .json file',
            "from": "a search's folder, whose winner is trained with its recipe",
        }
        | _help_of(TrainOptions),
    ),
    "grade": Verb(
        "grade hyperparameters before training, and say what would lift the grade",
        _grade,
        _help_of(GradeOptions)
        | {
            "tables": "a JSON file that replaces the starting tables",
            "calibrate": "a folder of finished trainings, to fit the tables to",
            "output": "with --calibrate: the new file of tables",
            "json": "print JSON",
        },
        needs_first_flag=False,
    ),
    "inspect": Verb(
        "describe the data, its splits and its problems",
        _inspect,
        DATA | _help_of(DataOptions) | {"json": "print JSON"},
        needs_first_flag=False,
    ),
    "predict": Verb(
        "label images with a saved model, as CSV",
        _predict,
        MODEL | {"data": "image files, or any source that search takes"} | SKIP,
        takes_files=True,
    ),
    "evaluate": Verb(
        "score a saved model on images that it has not seen",
        _evaluate,
        MODEL | DATA | SKIP | {"label": LABEL, "json": "print JSON, with the confusion matrix"},
    ),
    "export": Verb(
        "write a model as a file that runs without JAX",
        _export,
        MODEL
        | {"output": "the .onnx file; for torch, a folder or a .py file"}
        | _help_of(ExportOptions)
        | {"data": "with --quantize: the run's data, if it has moved", "json": "print JSON"},
    ),
    "report": Verb(
        "write report.html for a run, even one that is still going",
        _report,
        {"workdir": "the run's folder"},
    ),
}


def _usage(name: str | None) -> str:
    if name is None:
        rows = {verb: details.purpose for verb, details in VERBS.items()}
        head = "Usage: nas-jax VERB [--flag=value ...]; nas-jax VERB --help lists its flags"
    else:
        rows = {f"--{flag}": text for flag, text in VERBS[name].flags.items()}
        rows["--flagfile"] = "a file of more flags, one to a line"
        head = f"nas-jax {name}: {VERBS[name].purpose}"
    return "\n".join([head, "", *(f"  {word:<19}{text}" for word, text in rows.items())])


def _parse(verb: Verb, arguments: Sequence[str]) -> dict[str, Any]:
    values = flags.FlagValues()
    for name, text in verb.flags.items():
        define = flags.DEFINE_boolean if name in SWITCHES else flags.DEFINE_string
        define(name, None, text, flag_values=values)
    try:
        _, *extra = values(["nas-jax", *arguments])
    except flags.UnrecognizedFlagError as error:
        require_known("option", f"--{error.flagname}", [f"--{name}" for name in verb.flags])
        raise InputError(str(error)) from None
    except (flags.Error, UnicodeDecodeError) as error:
        raise InputError(str(error)) from None
    if extra and not verb.takes_files:
        raise InputError(f"unexpected argument {extra[0]!r}; put quotes round a value with spaces")
    given = {name: value for name, value in values.flag_values_dict().items() if value is not None}
    if extra:
        paths = [given["data"], *extra] if "data" in given else extra
        given["data"] = paths if paths[1:] else paths[0]
    if verb.needs_first_flag and not given.get(required := next(iter(verb.flags))):
        raise InputError(f"--{required} is required: {verb.flags[required]}")
    return given


def _answer(arguments: Sequence[str]) -> Iterable[str]:
    if not arguments:
        raise InputError(f"give a verb: {', '.join(VERBS)}")
    name, *rest = arguments
    if name in ("-h", "--help", "help"):
        return [_usage(None)]
    require_known("verb", name, VERBS)
    if {"-h", "--help"} & set(rest):
        return [_usage(name)]
    with contextlib.redirect_stdout(sys.stderr):  # where Ray, or a user's own method, prints
        answer = VERBS[name].run(**_parse(VERBS[name], rest))
    return [answer] if isinstance(answer, str) else answer


def _exit_at_once() -> None:
    """Workers follow, and the run folder is whole at all times."""
    api.to_stderr(f"nas-jax: interrupted; {RESUMING}")
    os._exit(stopping.Terminated.STATUS)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 when done, 2 for bad input and 1 for a failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as in our files
    try:
        with stopping.on_signals(_exit_at_once):
            for text in _answer(sys.argv[1:] if arguments is None else arguments):
                print(text, flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, RunError, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        api.to_stderr(f"nas-jax: {error}{f'. Once there is room, {RESUMING}' * is_full}")
        return 2 if isinstance(error, InputError) else 1
    except MemoryError as error:
        api.to_stderr(f"nas-jax: out of memory. {error}")
        return 1
    except (KeyboardInterrupt, stopping.Terminated) as stop:
        api.to_stderr(f"nas-jax: interrupted; {RESUMING}")
        return getattr(stop, "code", 130)
    return 0
