import pytest
import torch

from lit_grok.config import RunConfig
from lit_grok.models import build_model


@pytest.mark.parametrize("kind", ["transformer", "mlp", "mlp2"])
def test_initial_weights_have_the_studys_deviations_and_leave_the_global_seed_alone(kind):
    before = torch.get_rng_state()
    model = build_model(RunConfig(group="any", model=kind, d_model=256), 100)
    assert torch.equal(torch.get_rng_state(), before)
    for name, weight in model.named_parameters():
        fan = 100 if name == "W_U" else 512 if name == "W_in" and kind != "transformer" else 256
        assert weight.std().item() == pytest.approx(fan**-0.5, rel=4 / (2 * weight.numel()) ** 0.5)


def test_the_transformer_agrees_with_torchs_own_attention():
    model = build_model(RunConfig(group="any", d_model=12, n_heads=3), 5)
    a, b = torch.tensor([0, 4, 2]), torch.tensor([1, 1, 3])
    x = model.W_E[torch.stack([a, b, torch.full_like(a, 5)], 1)] + model.W_pos
    q, k, v = (x[:, None] @ weight for weight in (model.W_Q, model.W_K, model.W_V))
    heads = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = (x + (heads @ model.W_O).sum(1))[:, 2]
    torch.testing.assert_close(model(a, b), (x + (x @ model.W_in).relu() @ model.W_out) @ model.W_U)
