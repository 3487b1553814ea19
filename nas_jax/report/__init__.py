"""`report.html`, from a run folder."""

from nas_jax.report.page import write_report

__all__ = ["write_report"]
