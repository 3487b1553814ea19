"""Runs an experiment's script, and reads its tables."""

import csv
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def script(name, *arguments, status=0):
    command = [sys.executable, "-m", f"experiments.{name}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT)
    assert done.returncode == status, done.stderr
    return done


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
