"""Which engines a config allows. Planning asks this, so it needs no torch."""

from typing import Literal

from lit_grok.config import LEAST_EPS, NONE, RunConfig

EngineName = Literal["kernel", "autograd", "pack", "fused"]

_KERNELS = {"transformer": ("relu",), "mlp": ("relu", "square"), "mlp2": ("relu", "square")}


def has_kernel(config: RunConfig) -> bool:
    """Whether a kernel gives this model's gradients. What is done with them makes no difference."""
    is_bare = config.n_layers == 1 and not config.layer_norm and not config.bias
    is_written = config.activation in _KERNELS.get(config.model, ())
    return is_bare and is_written and config.loss == "cross_entropy"


def can_pack(config: RunConfig) -> bool:
    """Whether a pack can take the steps: full-batch AdamW, on any built-in model and loss."""
    optimizer = config.spec("optimizer")
    is_adamw = optimizer.name == "adamw" and optimizer.kwargs.keys() <= {"eps"}
    is_adamw = is_adamw and optimizer.kwargs.get("eps", LEAST_EPS) >= LEAST_EPS
    is_bare = config.modifiers == NONE and config.batch_size is None
    return is_adamw and is_bare and not config.has_user_code


def engine_for(config: RunConfig, device: str, packed: bool) -> EngineName:
    """The engine that a run starts on. A hook on its model moves it to autograd."""
    if packed and can_pack(config):
        return "pack"
    return "kernel" if device == "cpu" and has_kernel(config) else "autograd"
