"""ONNX Runtime: it runs an export, measures it, and quantises it."""

import os
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from nas_jax.data import Dataset
from nas_jax.data.dataset import chunks
from nas_jax.export.onnx_graph import INPUT, described
from nas_jax.model import Model

CALIBRATION_IMAGES, CALIBRATION_BATCH = 256, 8
TIMING_SECONDS, MOST_TIMINGS = 0.5, 200
ERRORS_ONLY = 3
# Not the scaling of the pixels, the capsule head or the softmax, where 8 bits cost the most.
QUANTIZED = ["Conv", "Gemm", "Relu", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool"]


os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to Microsoft as it starts
import onnxruntime  # noqa: E402


def predictor(content: bytes, threads: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, ERRORS_ONLY
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {INPUT: np.asarray(pixels, np.float32)})[0]


def latency_and_accuracy(content: bytes, data: Dataset) -> tuple[float, float]:
    """Milliseconds for one image on one thread, and the accuracy on the validation split."""
    alone, image = predictor(content, threads=1), data.images[data.validation[:1]]
    timer = timeit.Timer(lambda: alone(image))
    repeats = np.clip(TIMING_SECONDS / min(timer.repeat(2, 1)), 3, MOST_TIMINGS)
    seconds = timer.repeat(int(repeats), 1)
    predict, parts = predictor(content), chunks(data.images, data.validation, 2**18)
    guesses = np.concatenate([predict(data.images[rows]).argmax(1) for rows in parts])
    return 1000 * float(np.median(seconds)), float(np.mean(guesses == data.labels[data.validation]))


def quantized(content: bytes, model: Model, data: Dataset) -> bytes:
    """Static int8, with a scale for each filter. Training images set the activations' ranges."""
    from onnxruntime import quantization

    rows = np.random.default_rng(0).permutation(data.train)[:CALIBRATION_IMAGES]
    batches = iter(np.array_split(rows, -(-len(rows) // CALIBRATION_BATCH)))

    class Images(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            batch = next(batches, None)
            return None if batch is None else {INPUT: data.images[batch].astype(np.float32)}

    with tempfile.TemporaryDirectory() as folder:
        plain, folded, small = (Path(folder, f"{name}.onnx") for name in ("a", "b", "c"))
        plain.write_bytes(content)
        quantization.quant_pre_process(plain, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            small,
            Images(),
            op_types_to_quantize=QUANTIZED,
            per_channel=True,
            reduce_range=True,  # or sums overflow on x86 processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
        return bytes(described(onnx.load(small), model).SerializeToString())
