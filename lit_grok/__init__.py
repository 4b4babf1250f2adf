"""What one run is: a group, a model, its training step, its instruments and its folder."""

__version__ = "0.1.0"
