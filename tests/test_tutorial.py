"""The tutorial's own commands, installed away from the clone."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pictures import write_set

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[1]


def environment(folder, *requirements):
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder])
    pip = sys.executable, "-m", "pip", "--python", folder / "bin" / "python"
    subprocess.check_call([*pip, "install", "-q", "--no-compile", *requirements])
    path = f"{folder}/bin{os.pathsep}{os.environ['PATH']}"
    return {name: x for name, x in os.environ.items() if name != "PYTHONPATH"} | {"PATH": path}


def test_from_a_wheel_to_onnx_runtime_without_jax(tmp_path):
    subprocess.check_call(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", ROOT], cwd=tmp_path
    )
    (wheel,) = tmp_path.glob("*.whl")
    write_set(tmp_path / "photos", "{label}/{number:02}.jpg", ("daisy", "tulips"), count=40)
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    commands = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    commands = commands.replace("--time_budget=300", "--max_trials=1 --epochs=30")
    searching = environment(tmp_path / "searching", f"{wheel}[onnx]")
    subprocess.check_call(["bash", "-ec", commands], cwd=tmp_path, env=searching)
    assert "Majority baseline" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")

    (example,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    serving = environment(tmp_path / "serving", "onnxruntime", "pillow")
    output = subprocess.check_output(
        ["python", "-c", example], cwd=tmp_path, env=serving, text=True
    )
    with (tmp_path / "labels.csv").open() as file:
        for row, line in zip(csv.DictReader(file), output.splitlines(), strict=True):
            name, label, probability = line.split()
            assert (name, label) == (row["image"], "tulips")
            assert float(probability) == pytest.approx(float(row["probability"]), abs=1e-4)
