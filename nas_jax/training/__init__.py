"""Optimisers, schedules, augmentation and the trainer."""

from nas_jax.training.trainer import Agent, Trainer

__all__ = ["Agent", "Trainer"]
