"""Optimisers, schedules, augmentation and the trainer."""

from nas_jax.training.trainer import Agent, Trainer, make_resident

__all__ = ["Agent", "Trainer", "make_resident"]
