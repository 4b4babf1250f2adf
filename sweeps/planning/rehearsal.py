"""One step of a run on a few pairs, so that a class that cannot train is found before any write."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.flop_counter import FlopCounterMode

from callbacks.checkpoint import check_storable, state_key
from lit_grok.command import describe
from lit_grok.devices import cpu_only
from lit_grok.errors import InputError
from lit_grok.experiment import Experiment
from lit_grok.losses import measured
from lit_grok.models import roles_of
from lit_grok.naming.user_code import is_library_class
from lit_grok.randomness import isolated
from lit_grok.tasks.data import Batch
from lit_grok.threads import one_thread
from lit_grok.training.module import GrokModule
from lit_grok.training.optimizer_state import optimizer_state
from lit_grok.training.optimizers import build_optimizer
from lit_grok.training.schedules import build_scheduler
from lit_grok.training.trainer import GrokTrainer
from sweeps.planning.size import Size


def rehearse(experiment: Experiment) -> Size | None:
    """Gives the size of a user's model. Their modifier is made, but none of its hooks is called."""

    @contextmanager
    def blaming(key: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            named = getattr(experiment.config, key)
            raise InputError(f"`{key}` {named}: {describe(error)}") from error

    config = experiment.config
    with isolated(), one_thread(), cpu_only(), torch.enable_grad():
        with blaming("model"):
            module = GrokModule(experiment)
            batch = _sample(module)
            _check_model(module, batch)
            size = _measure(module) if config.spec("model").source else None
        with blaming("loss"):
            _check_loss(module, batch)
        with blaming("optimizer"):
            optimizer = build_optimizer(config, module.model)
        with blaming("schedule"):
            scheduler = build_scheduler(config, optimizer, 0)
        with blaming("modifiers"):
            check_state_keys(module.modifiers)
            trainer = GrokTrainer(module, [], None)
            trainer.optimizers = [optimizer]
            for modifier in module.modifiers:
                if is_library_class(type(modifier)):
                    modifier.on_fit_start(trainer, module)

        def closure() -> Any:
            module.zero_grad()
            loss = module.loss(module(batch.a, batch.b), batch.label).mean()
            loss.backward()
            return loss.detach()

        with blaming("model"):
            closure()
        with blaming("optimizer"):
            optimizer.step(closure=closure)
            check_storable(optimizer_state(trainer), "it")
        if scheduler is not None:
            with blaming("schedule"):
                scheduler.step()
                check_storable(scheduler.state_dict(), "it")
    return size


def _measure(module: GrokModule) -> Size:
    """What one more pair adds to a forward pass tells its part from the step's."""

    def forward(pairs: int) -> tuple[float, int]:
        batch, kept = module.data.all_pairs.take(torch.arange(pairs)), []

        def keep(tensor: Tensor) -> Tensor:
            kept.append(tensor.numel())
            return tensor

        with FlopCounterMode(display=False) as counter, saved_tensors_hooks(keep, lambda x: x):
            module(batch.a, batch.b)
        return counter.get_total_flops() / 2, sum(kept)

    (work, values), (more_work, more_values) = forward(3), forward(4)
    a_pair, weights = more_work - work, sum(weight.numel() for weight in module.parameters())
    return Size(weights, a_pair, work - 3 * a_pair, more_values - values + 2 * module.group.order)


def check_state_keys(callbacks: Sequence[Callback]) -> None:
    stateful = (c for c in callbacks if type(c).state_dict is not Callback.state_dict)
    for key, count in Counter(map(state_key, stateful)).items():
        if count > 1:
            raise InputError(
                f"two callbacks would both keep their state as {key.removeprefix('user:')}; "
                "give the class a `state_key` that tells them apart"
            )


def _sample(module: GrokModule) -> Batch:
    """Of a size that no transposed shape can match."""
    rows = torch.arange(4 if module.group.order == 3 else 3)
    return module.data.all_pairs.take(rows)


def _check_model(module: GrokModule, batch: Batch) -> None:
    model, wanted = module.model, (len(batch.a), module.group.order)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise InputError("it has no parameters to train")
    logits = model(batch.a, batch.b)
    if not (isinstance(logits, Tensor) and logits.shape == wanted and logits.is_floating_point()):
        got = f"a {type(logits).__name__}"
        if isinstance(logits, Tensor):
            got = f"shape {list(logits.shape)}, of {logits.dtype}"
        raise InputError(
            f"forward(a, b) should give logits of shape [pair, order], which for {wanted[0]} pairs "
            f"of {module.group.name} is {list(wanted)}, but gives {got}"
        )
    if not all(isinstance(value, Tensor) for value in model.state_dict().values()):
        raise InputError("its state_dict may hold only tensors")
    roles_of(model).check(model.state_dict(), module.group.order)


def _check_loss(module: GrokModule, batch: Batch) -> None:
    loss, logits = module.loss, module(batch.a, batch.b)
    if isinstance(loss, torch.nn.Module) and any(True for _ in loss.parameters()):
        raise InputError("its parameters would not be trained or stored; put them in the model")
    values = loss(logits, batch.label)
    if not (isinstance(values, Tensor) and values.shape in ((), batch.label.shape)):
        raise InputError("it should give a tensor with one loss for each pair, or their mean")
    measured(loss, logits.detach(), batch.label)
