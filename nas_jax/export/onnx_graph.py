"""A model as an ONNX graph of stock operators, from raw pixels to probabilities."""

import functools
import json
import math
from typing import Any, assert_never

import msgspec
import numpy as np
import onnx
from onnx import helper, numpy_helper

from nas_jax.architecture import (
    Activation,
    Add,
    Conv,
    Dense,
    Dropout,
    GlobalPool,
    Norm,
    PadChannels,
    Part,
    Placed,
    Pool,
    Projection,
    Resize,
    Sequence,
    padding_of,
    to_text,
)
from nas_jax.architecture.torch_form import to_torch
from nas_jax.architecture.tree import Join
from nas_jax.errors import InputError
from nas_jax.export.common import SIGNATURE, preprocessing
from nas_jax.model import Model
from nas_jax.nn.capsule import FLOOR, orthonormal_bases

OPSET, IR_VERSION = 17, 8  # ONNX Runtime has read these since 1.13
INPUT, OUTPUT = "pixels", "probabilities"
MAX_BYTES = 2**31 - 2**24  # of one protocol buffer, less room for the nodes


def onnx_model(model: Model) -> onnx.ModelProto:
    if sum(array.nbytes for array in model.weights.values()) > MAX_BYTES:
        raise InputError("the weights exceed the 2 GiB that one ONNX file can hold")
    graph, (mean, deviation) = _Graph(model), model.scale.moments
    x = graph.node("Div", graph.node("Sub", INPUT, mean), deviation)
    x = graph.part(model.architecture.body, "body", graph.node("Transpose", x, perm=(0, 3, 1, 2)))
    x = graph.node("Div", graph.layer(graph.placed["head"], x), model.temperature)
    graph.nodes.append(helper.make_node("Softmax", [x], [OUTPUT], OUTPUT, axis=1))

    ends = (INPUT, model.shape), (OUTPUT, (len(model.class_names),))
    first, last = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ("batch", *shape))]
        for name, shape in ends
    )
    made = helper.make_model(
        helper.make_graph(graph.nodes, "classifier", first, last, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    return described(made, model)


def described(graph: onnx.ModelProto, model: Model) -> onnx.ModelProto:
    graph.producer_name, graph.producer_version = SIGNATURE, ""
    properties = {
        "class_names": json.dumps(model.class_names),
        "image_shape": json.dumps(model.shape),
        "pixel_maximum": json.dumps(model.scale.white),
        "preprocessing": preprocessing(model),
        "architecture": to_text(model.architecture),
    }
    if model.pretrained:
        properties["pretrained"] = msgspec.json.encode(model.pretrained).decode()
    helper.set_model_props(graph, properties)
    return graph


class _Graph:
    """Maps are (batch, channels, height, width). Methods return the name of their output."""

    def __init__(self, model: Model) -> None:
        self.placed = {placed.path: placed for placed in model.layout.layers}
        self._weights = model.weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or a constant: float32, or int64 if it is a tuple."""
        output, names = f"{operator}_{len(self.nodes)}", list(inputs)
        for place, value in enumerate(inputs):
            if not isinstance(value, str):
                array = np.array(value, np.int64 if isinstance(value, tuple) else np.float32)
                names[place] = f"{output}_input_{place}"
                self.constants.append(numpy_helper.from_array(array, names[place]))
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def part(self, part: Part, path: str, x: str) -> str:
        if not isinstance(part, Join):
            return self.layer(self.placed[path], x)
        children = [(child, f"{path}.{index}") for index, child in enumerate(part.parts)]
        if isinstance(part, Sequence):
            return functools.reduce(lambda y, child: self.part(child[0], child[1], y), children, x)
        outputs = [self.part(*child, x) for child in children]
        if isinstance(part, Add):
            return functools.reduce(functools.partial(self.node, "Add"), outputs)
        return self.node("Concat", *outputs, axis=1)

    def layer(self, placed: Placed, x: str) -> str:
        layer, shape, node = placed.layer, placed.input, self.node
        own = [self._weights[f"{placed.path}.{name}"] for name in layer.weights(shape)]

        def flattened() -> str:
            return node("Flatten", node("Transpose", x, perm=(0, 2, 3, 1))) if shape[1:] else x

        match layer:
            case Conv():
                return node("Conv", x, to_torch(own[0]), *own[1:], **_window(layer, shape))
            case Pool():
                operator = "MaxPool" if layer.kind == "max" else "AveragePool"
                return node(operator, x, **_window(layer, shape))
            case Dense():
                return node("Gemm", flattened(), to_torch(own[0]), *own[1:], transB=1)
            case Projection():
                bases = np.asarray(orthonormal_bases(own[0]))
                coordinates = node("MatMul", flattened(), bases.reshape(len(bases), -1))
                coordinates = node("Reshape", coordinates, (0, *bases.shape[1:]))
                squares = node("ReduceSumSquare", coordinates, axes=[1], keepdims=0)
                return node("Sqrt", node("Sum", squares, FLOOR))  # an Add would be quantised
            case Norm():
                return node("BatchNormalization", x, *own, epsilon=layer.epsilon)
            case Activation():
                return self._activation(layer, x)
            case GlobalPool():
                return node("Flatten", node(f"Global{layer.kind.title()}Pool", x))
            case Resize():
                # As two products, since runtimes differ in how, and whether, they antialias.
                down, across = map(self._scaling_matrix, shape[:2], placed.output[:2])
                turned = node("Transpose", node("MatMul", x, across), perm=(0, 1, 3, 2))
                return node("Transpose", node("MatMul", turned, down), perm=(0, 1, 3, 2))
            case Dropout():
                return x
            case PadChannels():
                ends = (0, layer.extra, *[0] * (len(shape) - 1))
                return node("Pad", x, (0,) * len(ends) + ends)
        assert_never(layer)

    def _scaling_matrix(self, before: int, after: int) -> str:
        """A runtime makes it as it loads. Stored, it might outweigh a small network's weights."""
        node, reach = self.node, max(before / after, 1)
        sources = (np.arange(before)[:, None] + 0.5) / reach
        targets = (np.arange(after)[None] + 0.5) * before / after / reach
        shares = node("Relu", node("Sub", 1.0, node("Abs", node("Sub", sources, targets))))
        return node("Div", shares, node("ReduceSum", shares, (0,)))

    def _activation(self, layer: Activation, x: str) -> str:
        node = self.node
        if layer.function == "gelu":
            twice_the_share = node("Add", node("Erf", node("Div", x, math.sqrt(2))), 1.0)
            return node("Mul", node("Mul", x, twice_the_share), 0.5)
        if layer.function == "silu":
            return node("Mul", x, node("Sigmoid", x))
        if layer.function == "crelu":
            return node("Relu", node("Concat", x, node("Neg", x), axis=1))
        return node(layer.function.title(), x)


def _window(layer: Conv | Pool, shape: tuple[int, ...]) -> dict[str, Any]:
    (top, bottom), (left, right) = padding_of(layer, shape)
    sizes = {"kernel_shape": [layer.kernel] * 2, "strides": [layer.stride] * 2}
    return sizes | {"pads": [top, left, bottom, right]}
