"""The settings of one run, and the identity that follows from them."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from lit_grok.errors import InputError, unknown

ModelName = Literal["transformer", "mlp", "mlp2"]
MAX_WIDTH = 8192
MAX_EPOCHS = 100_000_000

# The keys of format 1, which every identity holds. A key added later must stay out of this list:
# it then enters the identity only where it differs from its default, and stored runs keep theirs.
_FIRST_KEYS = frozenset(
    {"model", "d_model", "d_mlp", "n_heads", "train_frac", "seed", "eval_every"}
    | {"lr", "beta1", "beta2", "weight_decay"}
)


class RunConfig(BaseModel):
    """Everything that decides a run, apart from its group's table. `group` is only a label."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    group: str = Field(min_length=1)
    model: ModelName = "transformer"
    d_model: int = Field(default=64, ge=1, le=MAX_WIDTH)
    d_mlp: int = Field(default=256, ge=1, le=MAX_WIDTH)
    n_heads: int = Field(default=4, ge=1, le=MAX_WIDTH)
    train_frac: float = Field(default=0.4, gt=0, lt=1)
    lr: float = Field(default=1e-3, gt=0)
    beta1: float = Field(default=0.9, ge=0, lt=1)
    beta2: float = Field(default=0.98, ge=0, lt=1)
    weight_decay: float = Field(default=1.0, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**32)  # torch's generator reads only 32 bits
    epochs: int = Field(default=80_000, ge=1, le=MAX_EPOCHS)
    eval_every: int = Field(default=10, ge=1, le=MAX_EPOCHS)
    settle: float | None = Field(default=0.25, ge=0)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_values(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("should not be true or false")
        return value

    @field_validator("epochs", "eval_every", mode="before")
    @classmethod
    def _read_powers_of_ten(cls, value: object) -> object:
        is_power = isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d+", value)
        return float(str(value)) if is_power else value

    @field_validator("model", mode="before")
    @classmethod
    def _ignore_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.model == "transformer" and self.d_model % self.n_heads:
            raise ValueError(f"`n_heads` ({self.n_heads}) must divide `d_model` ({self.d_model})")
        return self

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's values. Numbers may come as text."""
        for key in values:
            if key not in cls.model_fields:
                raise InputError(unknown("key", key, cls.model_fields))
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if first["type"] == "missing":
                reason = f"`{first['loc'][0]}` is missing"
            elif first["loc"]:
                reason = f"`{first['loc'][0]}` is {first['input']}, but {reason}"
            raise InputError(reason) from None

    def identity(self, table_hash: str) -> str:
        """Equal for two runs exactly when one is the start of the other."""
        values = self.model_dump(include=set(_FIRST_KEYS))
        values |= self.model_dump(exclude={"group", "epochs", "settle"}, exclude_defaults=True)
        values["table"] = table_hash
        if self.model != "transformer":
            del values["n_heads"]
        # Adding 0.0 turns -0.0 into 0.0.
        values = {k: v + 0.0 if isinstance(v, float) else v for k, v in values.items()}
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    def with_larger_budget(self, other: "RunConfig") -> Self:
        """This config, with a budget that covers `other`'s too."""
        unbounded = self.settle is None or other.settle is None
        settle = None if unbounded else max(self.settle or 0.0, other.settle or 0.0)
        return self.model_copy(update={"epochs": max(self.epochs, other.epochs), "settle": settle})

    @property
    def budget(self) -> int:
        """The last epoch that the run may reach."""
        return self._round_up(Fraction(self.epochs))

    def settle_epoch(self, grok_epoch: int | None) -> int | None:
        """The first epoch at which a run that has grokked may stop before its budget."""
        if grok_epoch is None or self.settle is None:
            return None
        # Exact, because 100 * 1.1 is just above 110 in floating point.
        return self._round_up(grok_epoch * (1 + Fraction(str(self.settle))))

    def _round_up(self, epoch: Fraction) -> int:
        return math.ceil(epoch / self.eval_every) * self.eval_every
