"""How fast a folder of photos loads, beside a plain Pillow loop, as whole processes.

    python -m experiments.loading_speed --photos=flowers --side=500

Under a minute on two cores. The folder's photos are saved again as JPEG files with that longer
side, and repeated up to the count. docs/benchmarks.md has the expected times.
"""

import io
import itertools
import json
import sys
import tempfile
from pathlib import Path

from absl import app, flags
from PIL import Image

from experiments.processes import command_of, timed

PHOTOS = flags.DEFINE_string("photos", None, "A folder with JPEG files in it.", required=True)
SIDE = flags.DEFINE_integer("side", 500, "The longer side of each photo.")
COUNT = flags.DEFINE_integer("count", 10_000, "Of photos. A tenth as many are timed too.")
MOST_DISTINCT, CLASSES = 500, 5

PLAIN_LOOP = """
import pathlib, sys
import numpy as np
from PIL import Image

size, paths = (int(sys.argv[3]), int(sys.argv[2])), sorted(pathlib.Path(sys.argv[1]).glob("*/*"))
np.stack([np.asarray(Image.open(path).convert("RGB").resize(size)) for path in paths])
"""


def resaved(path: Path) -> bytes:
    with Image.open(path) as photo:
        size = [round(side * SIDE.value / max(photo.size)) for side in photo.size]
        photo.convert("RGB").resize((size[0], size[1])).save(
            out := io.BytesIO(), "JPEG", quality=90
        )
    return out.getvalue()


def main(_: list[str]) -> None:
    contents = [resaved(path) for path in sorted(Path(PHOTOS.value).rglob("*.jpg"))[:MOST_DISTINCT]]
    for count in COUNT.value // 10, COUNT.value:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            for number, content in zip(range(count), itertools.cycle(contents)):
                path = Path(folder, str(number % CLASSES), f"{number}.jpg")
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
            command = command_of("inspect", data=folder, json=True)
            first, again = (timed(command, environment={"XDG_CACHE_HOME": cache}) for _ in range(2))
            height, width, channels = json.loads(first.output)["shape"]
            plain = timed([sys.executable, "-c", PLAIN_LOOP, folder, str(height), str(width)])
        peak, pixels = first.peak_bytes / 2**20, count * height * width * channels / 2**20
        print(
            f"{count} photos at {height}x{width}: {first.seconds:.2f} s, "
            f"again {again.seconds:.2f} s, plain loop {plain.seconds:.2f} s; "
            f"a peak of {peak:.0f} MiB, for {pixels:.0f} MiB of pixels"
        )


if __name__ == "__main__":
    app.run(main)
