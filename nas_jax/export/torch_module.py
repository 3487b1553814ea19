"""A model as a Python file that needs only torch and safetensors."""

import pprint
import textwrap

import msgspec

from nas_jax.export.common import SIGNATURE, preprocessing
from nas_jax.export.torch_twin import torch_source
from nas_jax.model import Model

_TEMPLATE = '''\
# {signature}. load() gives a module from raw pixels to the probabilities of CLASS_NAMES.
{preprocessing}
{twin}

CLASS_NAMES = {class_names}
IMAGE_SHAPE = {shape}
PIXEL_MAXIMUM = {white}
PRETRAINED = {pretrained}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.class_names = build(), CLASS_NAMES
        self.register_buffer("mean", torch.tensor({mean}), persistent=False)
        self.register_buffer("deviation", torch.tensor({deviation}), persistent=False)

    def forward(self, pixels):
        x = (torch.as_tensor(pixels).to(self.mean) - self.mean) / self.deviation
        return (self.network(x.permute(0, 3, 1, 2)) / {temperature}).softmax(1)


def load(weights=None):
    """By default, the weights are in the .safetensors file beside this one."""
    from pathlib import Path

    from safetensors.torch import load_file

    model = Classifier()
    model.network.load_state_dict(load_file(weights or Path(__file__).with_suffix(".safetensors")))
    return model.eval()
'''


def module_source(model: Model) -> str:
    """Class names are written as literals, so that no name can become code."""
    return _TEMPLATE.format(
        signature=SIGNATURE,
        preprocessing=textwrap.indent(textwrap.fill(preprocessing(model), 96), "# "),
        twin=torch_source(model.architecture, model.shape, len(model.class_names)),
        class_names=pprint.pformat(list(model.class_names), compact=True),
        shape=tuple(model.shape),
        white=model.scale.white,
        pretrained=pprint.pformat(msgspec.to_builtins(model.pretrained)),
        mean=list(model.scale.mean),
        deviation=list(model.scale.deviation),
        temperature=model.temperature,
    )
