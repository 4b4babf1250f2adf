"""The engine of a pack whose model the kernels are written for. Importing it needs Triton."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from lit_grok.models import Transformer
from lit_grok.training.engines.choice import EngineName
from lit_grok.training.engines.fused.kernels.adamw import adamw
from lit_grok.training.engines.fused.mlp import MLPPasses
from lit_grok.training.engines.fused.tiles import H100, OPTIONS, ROW, round_up
from lit_grok.training.engines.fused.transformer import TransformerPasses
from lit_grok.training.engines.stacked import Flat, Rates, VmapEngine


class FusedEngine(VmapEngine):
    """Computes what `VmapEngine` does, with products to 16 bits and no activations in memory.

    It is for a config that `is_written_for` accepts, on a device where `why_not` gives no reason.
    """

    name: EngineName = "fused"

    def _allocate(self, device: str) -> None:
        card = H100 if device == "cpu" else torch.cuda.get_device_capability(device)
        passes = TransformerPasses if isinstance(self.model, Transformer) else MLPPasses
        self.passes = passes(self.model, self.slots, self.most_pairs, device, card)

    def load(self, slot: int, labels: Int[Tensor, "pair"], train: Int[Tensor, "row"]) -> None:
        if len(train) > self.most_pairs:
            raise ValueError(f"a slot holds {self.most_pairs} training pairs, not {len(train)}")
        self.passes.load(slot, labels.cpu(), train.cpu())

    def gradients(self, flat: Flat) -> Flat:
        weights = flat.detach().requires_grad_()
        with torch.enable_grad():
            tables = self.passes.tables(self.named(weights))
        found = self.passes.gradients(tuple(table.detach() for table in tables))
        return torch.autograd.grad(tables, weights, found)[0]

    @torch.no_grad()
    def scores(self, flat: Flat) -> tuple[Float[Tensor, "run pair"], Int[Tensor, "run pair"]]:
        passes, pairs = self.passes, self.model.order**2
        odds = passes.empty(passes.all.shape[2])
        guesses = torch.empty_like(odds, dtype=torch.int32)
        passes.score(passes.tables(self.named(flat)), odds, guesses)
        odds = odds[:, :pairs].double()
        return torch.logaddexp(odds, odds.new_zeros(())), guesses[:, :pairs].long()

    def update(
        self,
        state: Float[Tensor, "3 run weight"],
        gradient: Flat,
        rates: Rates,
        decayed: Float[Tensor, "weight"],
    ) -> None:
        arrays = *state, gradient.contiguous(), torch.cat(rates, 1).float(), decayed.float()
        if not all(array.is_contiguous() for array in arrays):
            raise ValueError("the kernel of AdamW reads only contiguous tensors")
        runs, size = gradient.shape
        adamw[round_up(size, ROW) // ROW, runs](*arrays, size, B=ROW, **OPTIONS)
