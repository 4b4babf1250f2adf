"""What a space may ask at each point of its grid: a `threshold`, or a `search`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Self

from lit_grok.config import BUDGET, RunConfig
from lit_grok.errors import InputError, unknown
from lit_grok.runs.answers import OBJECTIVES
from sweeps.planning.axes import MAX_RUNS

DIGITS = 4  # that a drawn value keeps, so that it can be typed again

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Threshold:
    """Where along `key` runs begin or stop grokking. `steps` are the values to try, rising."""

    key: str
    steps: tuple[float, ...]

    @classmethod
    def parse(cls, key: str, between: Sequence[str], to_within: str) -> Self:
        check_key(key := key.strip().lower())
        if len(between) != 2:
            raise InputError("`between` takes two numbers, as in [0.1, 0.9]")
        (low, high), step = _ends(key, between), _number(key, to_within)
        if step <= 0:
            raise InputError(f"`to_within` is {to_within}, but should be above 0")
        if (count := math.ceil((high - low) / step)) > MAX_RUNS:
            raise InputError(f"`to_within` {to_within} makes more than {MAX_RUNS:,} steps")
        steps = [*(low + index * step for index in range(count)), high]
        return cls(key, tuple(map(_number_type(key), steps)))

    @property
    def samples(self) -> dict[str, Sequence[Any]]:
        """Values of each key that must be valid for the question to be."""
        return {self.key: (*self.steps[:2], self.steps[-1])}

    @property
    def most_runs(self) -> int:
        return 2 + math.ceil(math.log2(len(self.steps) - 1))

    def __str__(self) -> str:
        step = self.steps[1] - self.steps[0]
        return f"{self.key} from {self.steps[0]} to {self.steps[-1]} by {step:.8g}"


@dataclass(frozen=True)
class Range:
    """An interval to draw from, with both of its ends. Whole ends mean whole numbers."""

    low: float
    high: float
    log: bool

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{'loguniform' if self.log else 'uniform'}({self.low}, {self.high})"

    def rounded(self, value: float) -> float:
        if isinstance(self.low, int):
            return value
        return min(max(float(f"{value:.{DIGITS}g}"), self.low), self.high)


Domain = Range | tuple[str, ...]


def parse_domain(key: str, values: tuple[str, ...]) -> Domain:
    """A key's domain: `uniform(A, B)`, `loguniform(A, B)`, or else values to choose from."""
    if str in RunConfig.types_of(key) or not any("(" in value for value in values):
        return values
    found = re.fullmatch(r"(log)?_?uniform\s*\(([^,]*),([^,]*)\)", values[0], re.IGNORECASE)
    if not found or len(values) > 1:
        raise InputError(f"`{key}` takes uniform(A, B), loguniform(A, B) or a list of values")
    low, high = map(_number_type(key), _ends(key, found.groups()[1:]))
    if found[1] and low <= 0:
        raise InputError(f"`{key}`: the ends of loguniform should be above 0")
    return Range(low, high, bool(found[1]))


@dataclass(frozen=True)
class Search:
    """Which setting, of `trials` drawn from `over`, does best by the objective."""

    objective: str
    trials: int
    over: Mapping[str, Domain]

    @classmethod
    def parse(cls, goals: Mapping[str, str], trials: str, over: Mapping[str, Domain]) -> Self:
        """The search of a space's file. `goals` has what stood after `minimise` and `maximise`."""
        asked = [(verb, name.strip().lower()) for verb, name in goals.items()]
        if len(asked) != 1 or OBJECTIVES.get(asked[0][1]) != asked[0][0]:
            either = " or ".join(f"`{verb}: {name}`" for name, verb in OBJECTIVES.items())
            raise InputError(f"a search needs either {either}")
        if not re.fullmatch(r"\d{1,9}", trials.strip()) or not 1 <= int(trials) <= MAX_RUNS:
            raise InputError(f"`trials` is {trials[:99]}, but should be from 1 to {MAX_RUNS:,}")
        if not over:
            raise InputError("`over` needs a key, as in {lr: 'loguniform(1e-3, 1e-1)'}")
        return cls(asked[0][1], int(trials), over)

    @property
    def samples(self) -> dict[str, Sequence[Any]]:
        """Values of each key that must be valid for the question to be."""
        return {k: (d.low, d.high) if isinstance(d, Range) else d for k, d in self.over.items()}

    @property
    def most_runs(self) -> int:
        return self.trials

    def __str__(self) -> str:
        domains = (
            f"{key} {d if isinstance(d, Range) else '[' + ', '.join(sorted(d)) + ']'}"
            for key, d in sorted(self.over.items())
        )
        return f"{self.objective} over {', '.join(domains)}"


Question = Threshold | Search


def check_key(key: str) -> None:
    if key not in RunConfig.model_fields:
        raise InputError(unknown("key", key, RunConfig.model_fields))
    if key in ("group", "seed", "split_seed", *RunConfig.marked(BUDGET)):
        raise InputError(f"`{key}` cannot be searched; give it under `grid:`")


def _number_type(key: str) -> type[int] | type[float]:
    for kind in (int, float):
        if kind in RunConfig.types_of(key):
            return kind
    raise InputError(f"`{key}` is not a number, so it has no range")


def _number(key: str, text: str) -> Decimal:
    """A key's number, as a decimal, so that 0.1 + 10 × 0.02 is the 0.3 that a grid would train."""
    kind = _number_type(key)
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("nan")
    if not number.is_finite() or abs(number.adjusted()) > 99:
        raise InputError(f"`{key}`: {text.strip()[:99]} is not a number")
    if kind is int and number != int(number):
        raise InputError(f"`{key}` takes whole numbers, and {text.strip()} is not one")
    return number


def _ends(key: str, texts: Sequence[str]) -> list[Decimal]:
    low, high = sorted(_number(key, text) for text in texts)
    if low == high:
        raise InputError(f"`{key}`: the two ends are equal")
    return [low, high]
