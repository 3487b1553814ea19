"""Pretrained backbones: where their weights come from, and the layers that they belong to."""

from nas_jax.pretrained.backbone import Backbone, load
from nas_jax.pretrained.sources import Provenance

__all__ = ["Backbone", "Provenance", "load"]
