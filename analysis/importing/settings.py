"""A checkpoint's config as one flat list, which keeps track of the settings that were read."""

from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor

from lit_grok.errors import InputError

_CONFIGS = ("config", "cfg", "model_config", "hyper_parameters", "hparams", "args")
# Sections of a config in which an unknown setting is not worth a warning.
_OTHER_SECTIONS = {
    *("data", "ensemble", "eval", "experiment", "logging", "optim", "optimizer", "scheduler"),
    *("snapshot", "train", "training", "validation", "wandb"),
}
# ForeignSettings that change no logit.
_HARMLESS = (
    # Those that the weights' names and shapes show.
    "arch d_head d_mlp d_model d_vocab d_vocab_out embed_dim group model model_dim n_ctx n_params "
    "n_key_value_heads p tie_word_embeddings vocab_size "
    # Training.
    "*dropout *epochs *seed allow_expensive batch_* beta? betas deterministic device dtype eps "
    "eval_every frac_train init_* initializer_range learning_rate loss lr modifiers optimizer "
    "project_name save_* schedule settle snapshots stopping_thresh task train_frac weight_decay "
    # TransformerLens's hooks, tokenizer and records.
    "checkpoint_* decoder_start_token_id default_prepend_bos from_checkpoint model_name n_devices "
    "tokenizer_* trust_remote_code ungroup_grouped_query_attention use_attn_in use_attn_result "
    "use_hook_* use_split_qkv_input "
    # Its details of forms that are refused.
    "*_rope NTK_* experts_per_token norm_topk_prob relative_attention_* rotary_* train_seq_length "
    "yarn_*"
)


class ForeignSettings:
    """`values` has a nested key as `data.group`. A known name counts anywhere in the file."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        self.values: dict[str, Any] = {}
        self._by_name: dict[str, list[tuple[str, Any]]] = {}
        self._unread: set[str] = set()
        for source in ("config", "cfg"):
            if not isinstance(config := about.get(source), Mapping | None):
                raise InputError(f"`{source}` is a {type(config).__name__}, but should be a dict")
        for path, value in _leaves(about):
            in_config = path[0] in _CONFIGS and len(path) > 1
            key, name = ".".join(path[in_config:]), path[-1]
            is_of_model = in_config and not _OTHER_SECTIONS.intersection(path[:-1])
            if in_config:
                self.values[key] = value
            if is_of_model:
                self._unread.add(name)
            # Elsewhere an `eps` is an optimiser's, and not a norm's.
            if is_of_model or (isinstance(value, str | int | float | None) and name != "eps"):
                self._by_name.setdefault(name, []).append((key, value))

    def read(self, *names: str, meaning: Callable[[Any], Any], default: Any = None) -> Any:
        """What the one setting that has any of these names means.

        `meaning` raises ValueError, with the rest of a sentence, for a value that it refuses.
        """
        found: dict[Any, str] = {}
        for name in names:
            self._unread.discard(name)
            for key, stored in self._by_name.get(name, ()):
                value = stored.tolist() if isinstance(stored, Tensor) else stored
                said = f"`{key}` = {value!r}"[:200]
                try:
                    found[meaning(value.lower() if isinstance(value, str) else value)] = said
                except ValueError as error:
                    raise InputError(f"its config has {said}, {error}") from None
        if len(found) > 1:
            raise InputError(f"its config has both {' and '.join(found.values())}")
        return next(iter(found), default)

    def disregard(self, *names: str) -> None:
        for name in names:
            self._by_name.pop(name, None)
            self._unread.discard(name)

    def unknown(self) -> list[str]:
        """The settings that nothing has read, and that are not known to be harmless."""
        harmless = _HARMLESS.split()
        return sorted(n for n in self._unread if not any(fnmatchcase(n, h) for h in harmless))


def _leaves(config: Mapping[Any, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from (((str(key), *path), leaf) for path, leaf in _leaves(value))
        else:
            yield (str(key),), value
