"""What a joined cluster offers, and whether every node of it can do this sweep's work."""

from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import lit_grok
from lit_grok.errors import InputError
from sweeps.job import Settings
from sweeps.trials import Hardware

_PATIENCE = 120.0  # seconds


def survey(scratch: Path, device: str, settings: Settings) -> Hardware:
    """Tune would wait for ever on a request that no node can meet, so that is refused here."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
    with_cards = [node for node in nodes if node["Resources"].get("GPU", 0) >= 1]
    if not nodes:
        raise InputError("no node of the cluster has a CPU to offer; a run needs one")
    if device == "cuda" and not with_cards:
        raise InputError("--device cuda: no node of the cluster has a GPU and a CPU; use cpu")
    use_cards = bool(with_cards) and device != "cpu"
    nodes = with_cards if use_cards else nodes

    probe = ray.remote(_probe).options
    asked = {
        node["NodeManagerHostname"] + f" ({node['NodeID'][:8]})": probe(
            num_cpus=0,
            num_gpus=0.001
            if use_cards
            else 0,  # Ray hides the cards from a task that asks for none
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        ).remote(scratch, lit_grok.__version__, settings, use_cards)
        for node in nodes
    }
    memories = [_answer(name, question) for name, question in asked.items()]
    cores, cards = (sum(int(n["Resources"].get(kind, 0)) for n in nodes) for kind in ("CPU", "GPU"))
    return Hardware(cores, cards, min(memories)) if use_cards else Hardware(cores)


def _answer(node: str, question: Any) -> int:
    try:
        answer = ray.get(question, timeout=_PATIENCE)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        answer = f"cannot run lit-grok; install it there too ({cause})"
    if isinstance(answer, str):
        raise InputError(f"node {node} {answer}")
    return int(answer)


def _probe(scratch: Path, version: str, settings: Settings, use_cards: bool) -> int | str:
    """Runs on a node. Returns a card's memory, or what is wrong with the node."""
    if lit_grok.__version__ != version:
        return f"has lit-grok {lit_grok.__version__}, and this machine has {version}"
    try:
        (scratch / "seen").touch()
    except OSError as error:
        return (
            f"cannot see or write --out {scratch.parent}, which all must share ({error.strerror})"
        )
    for spec in settings.callbacks:
        from callbacks.loading import load_callback

        try:
            load_callback(spec, settings.working_folder)
        except InputError as error:
            return f"cannot load a callback: {error}"
    return Hardware.local("cuda").card_bytes if use_cards else 0
