"""The built-in networks, one a file, and what is known about any network that a run trains."""

from contextlib import nullcontext

import torch
from torch import nn

from lit_grok.config import RunConfig
from lit_grok.models._base import ACTIVATIONS, Activations, GroupModel, Weights
from lit_grok.models._network import NOT_BUILT_IN, Network, as_network
from lit_grok.models._product import PIECES
from lit_grok.models._recording import Edits
from lit_grok.models._roles import Roles, roles_of
from lit_grok.models._wiring import hook_tables, is_built_in, replaced_methods
from lit_grok.models.mlp import MLP
from lit_grok.models.mlp2 import TwoEmbeddingMLP
from lit_grok.models.transformer import Transformer
from lit_grok.naming import registry
from lit_grok.naming.kinds import MODEL
from lit_grok.randomness import seeded

__all__ = [
    "ACTIVATIONS",
    "MLP",
    "NOT_BUILT_IN",
    "PIECES",
    "Activations",
    "Edits",
    "GroupModel",
    "Network",
    "Roles",
    "Transformer",
    "TwoEmbeddingMLP",
    "Weights",
    "as_network",
    "build_model",
    "hook_tables",
    "is_built_in",
    "replaced_methods",
    "roles_of",
]


def build_model(config: RunConfig, order: int) -> nn.Module:
    """The model at its initial weights, which `config.seed` draws. It imports no user's code."""
    spec = config.spec("model")
    first = (config, order) if issubclass(registry.find(MODEL, spec), GroupModel) else (order,)
    with seeded(config.seed) if spec.source else nullcontext():
        model = registry.make(MODEL, spec, *first)
        if any(map(nn.parameter.is_lazy, model.state_dict(keep_vars=True).values())):
            with torch.no_grad():  # a lazy layer draws its weights at its first call
                model.eval()(torch.arange(order), torch.arange(order))
            model.train()
    if config.init_scale != 1:
        with torch.no_grad():
            for weight in model.parameters():
                weight.mul_(config.init_scale)
    return model
