"""What a config says of the function that the weights compute. Each setting is honoured or refused.

The names are those of TransformerLens 2 to 4, Nanda et al., sn-grok, Stefanou and lit-grok.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from analysis.importing.settings import ForeignSettings
from lit_grok.errors import InputError
from lit_grok.models import ACTIVATIONS

OUR_EPS = 1e-5

# The values under which the model is one of ours.
_FIXED: dict[str, tuple[object, ...]] = {
    "positional_embedding_type": ("standard",),
    "use_mlp": (True,),
    "fn_name": ("add",),
    **dict.fromkeys(
        (
            *("attn_only", "clip_qkv", "final_rms", "gated_mlp", "load_in_4bit", "num_experts"),
            *("original_architecture", "parallel_attn_mlp", "post_embedding_ln", "tie_lr"),
            *("quantization_method", "scale_embedding", "use_attention_sinks", "use_logn_attn"),
            *("use_normalization_before_and_after", "use_qk_norm", "uses_rms_norm"),
            *("layer_norm_folding", "altered"),
        ),
        (False, None),
    ),
    **dict.fromkeys(("attn_scores_soft_cap", "output_logits_soft_cap"), (-1, 0, None)),
}
_ACTIVATIONS = {name: name for name in ACTIVATIONS} | {"swish": "silu", "quadratic": "square"}
_FLAG = {True: True, False: False}


@dataclass(frozen=True)
class Form:
    """None stands for a setting that the config lacks.

    `norm` is TransformerLens's "LN" or "LNPre", or "none". Attention's scores are divided by
    `attn_scale`, and with `scale_by_layer` also by the layer's number from 1.
    """

    activation: str | None
    norm: str | None
    eps: float
    bias: bool | None
    attn_scale: float | None
    scale_by_layer: bool


def read_form(
    settings: ForeignSettings, n_layers: int, n_heads: int | None, has_gains: bool
) -> Form:
    """The other arguments tell of the weights. An MLP has no `n_heads`."""
    read = settings.read
    check_fixed(settings, _FIXED)
    read(
        "n_layers", "num_layers", meaning=_count(n_heads and n_layers)
    )  # MLPs are counted variously
    read("n_heads", "num_heads", meaning=_count(n_heads))
    _check_attention_is_causal(settings, n_layers)

    norms = {None: "none", "ln": "LN", "lnpre": "LNPre"}
    norm = read("normalization_type", meaning=_one_of(norms))
    flag = read("layer_norm", "layernorm", "use_layer_norm", "use_ln", meaning=_one_of(_FLAG))
    if norm is not None and flag not in (None, norm != "none"):
        raise InputError("its config says both that there is a LayerNorm and that there is none")
    is_scaled = read("use_attn_scale", meaning=_one_of(_FLAG), default=True)
    scale = read("attn_scale", meaning=lambda v: None if v in (-1, None) else _positive(v))
    activations = ("activation", "act_fn", "act_type", "activation_function", "hidden_act")
    eps_names = ("eps", "layer_norm_eps", "ln_eps") if has_gains or norm == "LNPre" else ()
    return Form(
        activation=read(*activations, meaning=_one_of(_ACTIVATIONS)),
        norm=norm or {True: "LN", False: "none", None: None}[flag],
        eps=read(*eps_names, meaning=_positive, default=OUR_EPS),
        bias=read("bias", "use_bias", meaning=_one_of(_FLAG)),
        attn_scale=scale if is_scaled else 1.0,
        scale_by_layer=read(
            "scale_attn_by_inverse_layer_idx", meaning=_one_of(_FLAG), default=False
        ),
    )


def check_fixed(settings: ForeignSettings, fixed: Mapping[str, tuple[object, ...]]) -> None:
    for key, allowed in fixed.items():
        settings.read(key, meaning=_fixed(allowed))


def read_heads(settings: ForeignSettings) -> int:
    """The number of heads, for weights whose shapes do not show it."""

    def whole(value: Any) -> int:
        if type(value) is not int or value < 1:
            raise ValueError("but that should be a whole number from 1")
        return value

    if (heads := settings.read("n_heads", "num_heads", meaning=whole)) is None:
        raise InputError(
            "its weights do not show how many heads it has; save it again as "
            '{"model": model.state_dict(), "config": model.cfg.to_dict()}'
        )
    return heads


def _check_attention_is_causal(settings: ForeignSettings, n_layers: int) -> None:
    """`=` comes last, so in a lone layer it sees the same tokens in either direction."""

    def direction(value: Any) -> None:
        if value not in ("causal", True) and (
            n_layers > 1 or value not in ("bidirectional", False)
        ):
            raise ValueError("and lit-grok's attention is causal")

    def window(value: Any) -> None:
        if type(value) is not int or value < 3:
            raise ValueError("and lit-grok's attention sees all three tokens")

    settings.read("attention_dir", "causal", meaning=direction)
    is_local = settings.read("use_local_attn", meaning=_one_of(_FLAG))
    if is_local and settings.read("window_size", meaning=window, default=True):
        raise InputError("its config has `use_local_attn`, and no `window_size`")
    settings.disregard("window_size", "attn_types")


def _fixed(allowed: tuple[object, ...]) -> Callable[[Any], None]:
    def check(value: Any) -> None:
        if not isinstance(value, str | int | float | None) or value not in allowed:
            raise ValueError(f"and lit-grok can import only {allowed[0]!r}")

    return check


def _one_of(meanings: Mapping[Any, Any]) -> Callable[[Any], Any]:
    choices = ", ".join(map(str, dict.fromkeys(meanings.values())))

    def look_up(value: Any) -> Any:
        if not isinstance(value, str | int | None) or value not in meanings:
            raise ValueError(f"and lit-grok computes only {choices}")
        return meanings[value]

    return look_up


def _count(found: int | None) -> Callable[[Any], None]:
    def check(value: Any) -> None:
        if found is not None and (type(value) is not int or value != found):
            raise ValueError(f"but its weights have {found}")

    return check


def _positive(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError("but that should be a number above 0")
    return float(value)
