"""What a joined cluster offers, and whether every node of it can do this sweep's work."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import lit_grok
from lit_grok.errors import InputError
from lit_grok.experiment import Experiment
from sweeps.planning.cards import Card, find_cards
from sweeps.planning.cost import trial_bytes
from sweeps.planning.hardware import Hardware, check_memory
from sweeps.planning.job import Job, Settings
from sweeps.planning.options import Options
from sweeps.planning.trials import allocate

_PATIENCE = 240.0  # seconds

Node = dict[str, Any]


class _Gone(Exception):
    """A node, by its id, has died. Ray lists it as alive until its health checks have failed."""


def survey(scratch: Path, options: Options, jobs: list[Job]) -> tuple[Hardware, int]:
    """The cluster's hardware, and the memory that each trial asks for: that of the largest.

    Tune would wait for ever on a request that no node can meet, so that is refused here.
    """
    gone: set[str] = set()
    while True:
        alive = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in gone]
        try:
            return _survey(alive, scratch, options, jobs)
        except _Gone as error:
            gone.add(str(error))


def _survey(
    alive: list[Node], scratch: Path, options: Options, jobs: list[Job]
) -> tuple[Hardware, int]:
    nodes = [node for node in alive if _count(node, "CPU")]
    if not nodes:
        raise InputError("no node of the cluster has a CPU to offer; a run needs one")
    with_cards = [node for node in nodes if _count(node, "GPU") and options.device != "cpu"]
    if options.device == "cuda" and not with_cards:
        raise InputError("--device cuda: no node of the cluster has a GPU and a CPU; use cpu")

    # One experiment for each set of a user's classes
    classes = [*{tuple(job.experiment.sources): job.experiment for job in jobs}.values()]
    hardware = Hardware(0)
    question = scratch, lit_grok.__version__, options.settings(hardware), classes
    if with_cards:
        cards = [
            card._replace(number=i) for i, card in enumerate(_ask(with_cards, True, *question))
        ]
        hardware = hardware.with_usable(cards, options.device, jobs)
        if len(hardware.cards) < len(cards) or not cards:  # Ray cannot be told to avoid one
            cause = "not all of the cluster's GPUs can be used"
            if options.device == "cuda":
                raise InputError("; ".join([f"--device cuda: {cause}", *hardware.notes]))
            hardware = replace(hardware, cards=()).noting(f"{cause}, so none is")
    if hardware.cards:
        nodes = with_cards
    else:
        _ask(nodes, False, *question)

    settings = options.settings(hardware)
    largest = max(_count(node, "memory") for node in nodes)
    check_memory(jobs, largest, settings, "the cluster's largest node")
    cores = sum(_count(node, "CPU") for node in nodes)
    trials = allocate(jobs, replace(hardware, cores=cores), options.pack, settings).trials
    memory = min(largest, max(trial_bytes(trial, settings) for trial in trials))
    return replace(hardware, cores=cores), memory


def _count(node: Node, resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


def _ask(nodes: list[Node], about_cards: bool, *question: Any) -> list[Card]:
    """Check these nodes, and return their cards. A task that asks for no GPU sees them all."""
    probe: Any = ray.remote(_probe).options
    asked = [
        probe(
            num_cpus=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        ).remote(*question, about_cards)
        for node in nodes
    ]
    return [card for both in zip(nodes, asked, strict=True) for card in _answer(*both)]


def _answer(node: Node, question: Any) -> list[Card]:
    try:
        answer = ray.get(question, timeout=_PATIENCE)
    except ray.exceptions.TaskUnschedulableError:
        raise _Gone(node["NodeID"]) from None
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        answer = f"cannot run lit-grok; install it there too ({cause})"
    if isinstance(answer, str):
        raise InputError(f"node {node['NodeManagerHostname']} ({node['NodeID'][:8]}) {answer}")
    return answer[: _count(node, "GPU")]


def _probe(
    scratch: Path, version: str, settings: Settings, classes: list[Experiment], about_cards: bool
) -> list[Card] | str:
    """Run on a node, and return its cards, or what is wrong with it."""
    if lit_grok.__version__ != version:
        return f"has lit-grok {lit_grok.__version__}, and this machine has {version}"
    try:
        (scratch / "seen").touch()
    except OSError as error:
        return (
            f"cannot see or write --out {scratch.parent}, which all must share ({error.strerror})"
        )
    try:
        for experiment in classes:
            experiment.load_classes()
        if settings.callbacks:
            from callbacks.loading import load_watchers

            load_watchers(settings.callbacks, settings.working_folder)
    except InputError as error:
        return f"cannot load a class: {error}"
    return find_cards() if about_cards else []
