"""Spaces of runs, scheduled by Ray Tune."""
