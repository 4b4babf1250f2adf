"""The MLP of Chughtai, Chan and Nanda, and of Stander et al."""

from lit_grok.models._base import Tables, Weights
from lit_grok.models.mlp import MLP, operand_tables

__all__ = ["TwoEmbeddingMLP"]


class TwoEmbeddingMLP(MLP):
    """The same network as `MLP`, with a left and a right embedding."""

    embedding_weights = ("W_E_left", "W_E_right")

    def measured_embeddings(self, w: Weights) -> Tables:
        """Each embedding times its half of W_in, since only that product is determined."""
        return operand_tables({name: weight.double() for name, weight in w.items()})
