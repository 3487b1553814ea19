"""Prints requirements.txt: python .ci/requirements.py > requirements.txt"""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
print("# The GPU set-up, generated from pyproject.toml by .ci/requirements.py.")
print(*extras["cuda12"], *project["dependencies"], *extras["tfds"], ".", sep="\n")
