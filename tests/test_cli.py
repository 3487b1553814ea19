import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nas_jax
from nas_jax.checking import checked
from nas_jax.cli import VERBS, main
from nas_jax.export.exporting import FORMATS
from nas_jax.options import SearchOptions
from nas_jax.searchers import METHODS, SPACES


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serach", "did you mean search?"),
        ("search --max_trails=3", "did you mean --max_trials?"),
        ("search --arch=F8", "unknown option '--arch'"),
        ("search --max_trials", "max_trials"),
        ("search --max_trials=0", "max_trials=0: expected int >= 1"),
        ("search --max_trials=many", "max_trials=many: expected int"),
        ("search --method=gas", "unknown method 'gas'"),
        ("search --space=big", "choose from modern, compact, paper"),
        ("search --time_budget=soon", "such as 300, 5m or 2h"),
        ("search --time_budget=-5", "time_budget=-5"),
        ("search --time_budget=0", "time_budget=0"),
        ("search --platform=cuda", "expected one of cpu, gpu, tpu"),
        ("search --platform=tpu", "platform=tpu: JAX finds no such device"),
        ("search --flagfile=absent.txt", "absent.txt"),
        ("search --data=absent.npz", "absent.npz does not exist"),
        ("search --data=one_class.npz", "only one class"),
        ("search --optimizer=adma", "expected one of adam, adamax"),
        ("train", "give either arch"),
        ("train --arch=C8k3 M", "put quotes round"),
        ("train --arch=C8x3", "'C8x3' is not a layer"),
        ("train --arch=absent.json", "absent.json"),
        ("train --arch=Mk9", "9x9 window exceeds its 8x8 input"),
        ("train --arch=F9999999 --batch_size=60000", "too large"),
        ("train --from=absent", "absent holds no trials"),
        ("train --arch=F8 --learning_rate=0", "learning_rate=0.0: expected float > 0"),
        ("train --arch=F8 --learning_rate=nan", "learning_rate=nan"),
        ("train --arch=F8 --dropout=1", "dropout=1.0: expected float < 1"),
        ("train --arch=F8 --augmentation=flip,spin", "expected one of colour, crop, cutout, flip"),
        ("train --arch=F8 --epochs=-1", "epochs=-1"),
        ("predict --model=absent", "absent holds no model"),
        ("train --arch=vgg12", "no network named vgg12"),
        ("train --arch=conv(8,init=normal:1)", "init must be one of"),
        ("grade --learning_rate=0", "learning_rate=0.0: expected float > 0"),
        ("grade --learning_rate=inf", "learning_rate=inf"),
        ("grade --dropout=1", "dropout=1.0: expected float < 1"),
        ("train --arch=alexnet", "The named networks are linear"),
        ("train --arch=F4 --head=capsule", "would hold all 4 features"),
        ("grade --augmentation=off,flip", "unknown augmentation 'off'"),
        ("grade --epochs=0", "epochs=0"),
        ("grade --batch_size=0", "batch_size=0"),
        ("grade --full_epochs=0", "full_epochs=0"),
        ("grade --optimizer=adma", "did you mean adam"),
        ("grade --augmentation=spin", "unknown augmentation 'spin'"),
        ("grade --tables=absent.json", "absent.json"),
        ("grade --calibrate=runs", "go together"),
        ("evaluate", "--model is required"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(
    arguments, cause, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    np.savez("one_class.npz", x_train=np.zeros((9, 4, 4)), y_train=np.zeros(9))
    verb, *flags = arguments.split()
    assert main([verb, *["--workdir=run"] * (verb in ("search", "train")), *flags]) == 2
    out, err = capfd.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert cause in err
    assert not Path("run").exists()


def test_gpu_without_one_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(nas_jax.InputError, match="platform=gpu: JAX finds no such device"):
        nas_jax.train(workdir=tmp_path, arch="F8", platform="gpu")


def test_a_flagfile_is_read(tmp_path, capsys):
    (tmp_path / "flags").write_text("# a comment\r\n--workdir=run\r\n--seed=-1\r\n")
    assert main(["search", f"--flagfile={tmp_path}/flags"]) == 2
    assert "seed=-1: expected int >= 0" in capsys.readouterr().err


def test_the_api_names_a_misspelt_option(tmp_path):
    with pytest.raises(nas_jax.InputError, match="did you mean time_budget"):
        nas_jax.search(workdir=tmp_path, timebudget=5)


@pytest.mark.parametrize(
    ("given", "seconds"), [("300", 300), ("5m", 300), ("1.5h", 5400), (np.int64(9), 9)]
)
def test_times(given, seconds):
    assert checked({"time_budget": given}, SearchOptions).seconds() == seconds


@pytest.mark.parametrize("verb", VERBS)
def test_help_and_the_manual_list_every_flag(verb, capsys):
    assert main([verb, "--help"]) == 0
    listed = set(re.findall(r"^  (--\w+)", capsys.readouterr().out, re.MULTILINE))
    assert listed == {"--flagfile", *(f"--{name}" for name in VERBS[verb].flags)}
    manual = (Path(__file__).parents[1] / "docs" / "commands.md").read_text()
    assert listed <= set(re.findall(r"--\w+", manual))


@pytest.mark.parametrize(
    ("verb", "flag", "names"),
    [("search", "method", METHODS), ("search", "space", SPACES), ("export", "format", FORMATS)],
)
def test_help_and_the_manual_list_every_choice(verb, flag, names):
    manual = (Path(__file__).parents[1] / "docs" / "commands.md").read_text()
    assert set(names) <= set(re.findall(r"\w+", VERBS[verb].flags[flag]))
    assert set(names) <= set(re.findall(r"`(\w+)`", manual))


def test_importing_the_package_loads_no_jax():
    check = "import sys, nas_jax.cli; print({'jax', 'numpy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"
