"""One model at one epoch, with all that instruments have worked out about it so far."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

from lit_grok.errors import Undefined
from lit_grok.groups import Block, Group
from lit_grok.instruments.forward import logit_rows, weights_digest
from lit_grok.instruments.neuron_inputs import NeuronInputs, neuron_inputs
from lit_grok.instruments.readout import Readout
from lit_grok.instruments.registry import VERSION, Found, Instrument, built_in
from lit_grok.instruments.result import Track, as_json, silently
from lit_grok.models import Network, Weights, as_network
from lit_grok.runs.snapshot import Snapshot
from lit_grok.runs.store import Store
from lit_grok.tasks.formulas import Table
from lit_grok.tasks.split import Split
from lit_grok.threads import one_thread

if TYPE_CHECKING:
    from lit_grok.instruments.roles import BlockSets

MOST_KEPT_LOGITS = 2**25  # order 322; past it they are computed again, a few rows at a time


class Context:
    """`split` is None where it is unknown. `final` is the last snapshot's context, in replay.

    With a `store`, results are kept in it under `epoch`.
    """

    def __init__(
        self,
        group: Group,
        weights: Weights,
        split: Split | None,
        *,
        final: "Context | None" = None,
        store: Store | None = None,
        epoch: int = 0,
        snapshot: str = "",
        track: Track = silently,
    ) -> None:
        self.group, self.split, self.final = group, split, final
        self.weights: Network = as_network(weights)
        self.store, self.epoch, self.snapshot, self.track = store, epoch, snapshot, track
        self.commits: dict[str, None] = {}  # of the code that computed the stored results
        self._results: dict[tuple[str, ...], Any] = {}

    @classmethod
    def of(cls, snapshot: Snapshot, **more: Any) -> Self:
        s = snapshot
        return cls(s.group, s.weights, s.split, epoch=s.epoch, snapshot=s.name, **more)

    @property
    def network(self) -> Network:
        """`weights`, under the name of its type."""
        return self.weights

    @property
    def model(self) -> nn.Module:
        """A copy of the module, in evaluation mode, that holds these weights."""
        return self.weights.model

    @property
    def labels(self) -> Table:
        """The right answer at [a, b]."""
        own = self.weights.task.labels
        return self.group.table if own is None else own

    @cached_property
    def logits(self) -> Float[Tensor, "a b c"]:
        """As the model gives them: not centred."""
        return torch.stack([*logit_rows(self.group, self.weights)])

    def logit_rows(self) -> Iterator[Float[Tensor, "b c"]]:
        """`logits[a]` for each a, which for a large group are never all in memory."""
        if self.group.order**3 <= MOST_KEPT_LOGITS:
            return iter(self.logits)
        return logit_rows(self.group, self.weights)

    @cached_property
    def readout(self) -> Readout:
        return Readout.of(self.group, self.weights)

    @cached_property
    def neuron_inputs(self) -> NeuronInputs | None:
        return neuron_inputs(self.group, self.weights)

    @cached_property
    def blocks(self) -> "BlockSets":
        """The kept and the used blocks; none where the embedding is unknown."""
        from lit_grok.instruments.roles import BlockSets, measure_ablation

        try:
            return BlockSets.of(self.group, measure_ablation(self))
        except Undefined:
            return BlockSets((), ())

    def sets_of_blocks(self) -> dict[str, tuple[Block, ...]]:
        """`kept` and `used`; and with a final context, its own as `final_kept` and `final_used`."""
        final = self.final.blocks.by_name() if self.final else {}
        return self.blocks.by_name() | {f"final_{name}": b for name, b in final.items()}

    @cached_property
    def digest(self) -> str:
        """Of all that differs between two contexts of one run."""
        digest = hashlib.sha256(f"{weights_digest(self.weights)} {self.group.digest}".encode())
        digest.update(self.split.train.numpy().tobytes() if self.split else b"")
        return digest.hexdigest()

    def result(self, instrument: Instrument[Found]) -> Found:
        for need in instrument.needs:
            if reason := need(self.weights):
                raise Undefined(reason)
        key = instrument.name, instrument.code, repr(instrument.arguments)
        if key not in self._results:
            self._results[key] = self._measured(instrument)
        return self._results[key]

    def _measured(self, instrument: Instrument[Found]) -> Found:
        def compute() -> Found:
            with one_thread(), torch.no_grad():  # as in training, whose numbers these must equal
                found = instrument.function(self, **instrument.arguments)
            return as_json(found) if instrument.code else found

        if self.store is None or not instrument.stored:
            return compute()
        may_use_final = instrument.uses_final or instrument.code
        final = self.final.digest if self.final and may_use_final else None
        key = {
            "instruments_version": VERSION,
            # One instrument may call any other, so all their versions count.
            "versions": {name: other.version for name, other in built_in().items()},
            "instrument": [instrument.version, instrument.code, repr(instrument.arguments)],
            "digest": self.digest,
            "final": final,
        }
        name = f"inspect/epoch_{self.epoch:07d}.{instrument.label}{'+final' * bool(final)}"
        source = {"snapshot": self.snapshot, "epoch": self.epoch}
        entry = self.store.get(name, key, lambda: as_json(compute()), source)
        self.commits[entry["analysis_commit"]] = None
        return instrument.from_json(entry["result"])
