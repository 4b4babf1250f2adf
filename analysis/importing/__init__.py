"""`import`: a run folder from a model that was trained elsewhere."""

from analysis.importing.command import import_model

__all__ = ["import_model"]
