"""Irreps or cosets? The verdicts of one group's seeds, pooled and put into words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.report.record import Record
from analysis.stats.estimate import Estimate
from analysis.stats.means import mean
from lit_grok.instruments.pooling import SHARE
from lit_grok.wording import counted

ANSWERS = {
    "irreps": "irreps and not cosets",
    "both": "both irreps and cosets",
    "cosets": "cosets and not irreps",
    "neither": "neither irreps nor cosets",
}


@dataclass(frozen=True)
class GroupVerdict:
    """`answers` counts the seeds that gave each. `answer` is that of over half, or else `mixed`.

    Where no seed has an answer it is None, and `note` says why.
    """

    answer: str | None
    answers: dict[str, int]
    still_changing: int
    irrep_accuracy: Estimate
    coset_share: Estimate
    coset_accuracy: Estimate
    chance: float | None
    note: str

    @property
    def seeds(self) -> int:
        return sum(self.answers.values())

    @property
    def words(self) -> str:
        """What it multiplies with: "irreps and not cosets at 2 seeds, and both … at 1"."""
        (first, count), *rest = self.answers.items()
        if not rest:
            seeds = {1: "its one seed", 2: "both seeds"}.get(count, f"all {count} seeds")
            return f"{ANSWERS[first]} at {seeds}"
        others = (f"{ANSWERS[answer]} at {n}" for answer, n in rest)
        return "; ".join([f"{ANSWERS[first]} at {count} of {counted(self.seeds, 'seed')}", *others])

    def sentence(self, group: str) -> str:
        if self.answer is None:
            return f"{group} has no verdict, since {self.note}."
        changing = ""
        if self.still_changing:
            some = "" if self.seeds == self.still_changing else f" at {self.still_changing} of them"
            changing = f", and that is still changing{some}"
        return (
            f"{group} multiplies with {self.words}. Neurons with {self.coset_share.value:.0%} of "
            f"its weight line up with cosets, against at most {self.chance:.0%} by chance"
            f"{changing}."
        )


def pool_verdicts(records: Sequence[Record]) -> GroupVerdict | None:
    """The verdict over a group's grokked runs, or None if it was not asked of any."""
    found = [record.verdict for record in records if record.verdict]
    reasons = [one.undefined.get("answer", "") for one in found] + [r.no_verdict for r in records]
    if not found and not any(reasons):
        return None
    answered = [one for one in found if one.answer]
    answers = dict(Counter(str(one.answer) for one in answered).most_common())
    majority = next((name for name, n in answers.items() if 2 * n > len(answered)), "mixed")

    def pooled(name: str) -> Estimate:
        return mean(
            [x for one in answered or found if (x := getattr(one, name)) is not None], SHARE
        )

    return GroupVerdict(
        answer=majority if answered else None,
        answers=answers,
        still_changing=sum(bool(one.still_changing) for one in answered),
        irrep_accuracy=pooled("irrep_accuracy"),
        coset_share=pooled("coset_share"),
        coset_accuracy=pooled("coset_accuracy"),
        chance=found[0].chance if found else None,
        note=next(filter(None, reasons), ""),
    )
