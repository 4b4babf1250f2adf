"""Splits as users write them, and as they get them wrong."""

import numpy as np


class Bands:
    def __init__(self, width=3):
        self.width = width

    def __call__(self, group, train_frac, rng):
        a, b = np.indices(group.table.shape)
        return (a + b) % group.order < self.width


class Coins:
    def __call__(self, group, train_frac, rng):
        return rng.random(group.table.shape) < train_frac


class Unseeded:
    def __call__(self, group, train_frac, rng):
        return np.random.default_rng().random(group.table.shape) < train_frac


class Flat:
    def __call__(self, group, train_frac, rng):
        return np.ones(group.order**2)


class Weighted:
    def __call__(self, group, train_frac, rng):
        return rng.random(group.table.shape)


class Deaf:
    def __call__(self):
        return None
