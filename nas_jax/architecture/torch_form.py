"""How PyTorch names and orders the weights of a layer, in exports and in backbones."""

import numpy as np

_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "variance": "running_var"}
_KERNEL_AXES = 3, 2, 0, 1


def torch_name(name: str) -> str:
    return _NAMES.get(name, name)


def to_torch(array: np.ndarray) -> np.ndarray:
    return array.transpose(_KERNEL_AXES) if array.ndim == 4 else array.T


def from_torch(array: np.ndarray) -> np.ndarray:
    """
    >>> from_torch(to_torch(np.zeros((1, 2, 3, 4)))).shape
    (1, 2, 3, 4)
    """
    return array.transpose(np.argsort(_KERNEL_AXES)) if array.ndim == 4 else array.T
