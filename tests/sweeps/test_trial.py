"""What Tune is shown of a sweep's trials."""

import json
import math
import sys

from support.lab import ROOT, TINY, arguments
from support.processes import running

from sweeps.planning.job import Settings
from sweeps.planning.plan import make_plan
from sweeps.planning.space import Space
from sweeps.planning.trials import Allocation
from sweeps.tune.tuner import _AsAllocated, _share_of_cores

# The command, with a listener beside our own callback in real Tune.
SPY = """
import json
from sweeps import run
from sweeps.execution.sweep import Sweep

train = Sweep._train

def spying(*args):
    from sweeps.tune.tuner import _Watcher

    def on_trial_complete(self, iteration, trials, trial, **info):
        keys = ("test_acc", "grok_epoch", "state")
        metrics = {k: v for k, v in trial.last_result.items() if k.endswith(keys)}
        print("seen", json.dumps([trial.config, metrics]))

    _Watcher.on_trial_complete = on_trial_complete
    train(*args)

Sweep._train = spying
run.main()
"""


def test_tune_sees_each_trials_settings_and_flat_metrics(tmp_path):
    settings = (*TINY, "epochs=50", "seed=0..1", "optimizer=adamw,adam")
    words = [sys.executable, "-c", SPY, *arguments("out", *settings, flags=["--pack", "2"])]
    with running(words, tmp_path, PYTHONPATH=str(ROOT)) as started:
        assert started.finish() == 0, started.output
    lines = (line[5:] for line in started.output.splitlines() if line.startswith("seen "))
    seen = {str(config["seed"]): (config, metrics) for config, metrics in map(json.loads, lines)}

    assert {seed: config["optimizer"] for seed, (config, _) in seen.items()} == {
        "[0, 1]": "adamw",
        "0": "adam",
        "1": "adam",
    }
    assert all((config["group"], config["lr"]) == ("D6", 0.01) for config, _ in seen.values())
    alone, packed = seen["0"][1], seen["[0, 1]"][1]
    assert (alone["state"], alone["grok_epoch"]) == ("not_grokked", math.inf)
    assert 0 <= alone["test_acc"] < 1 and 0 <= packed["1/test_acc"] < 1


def test_the_trials_that_run_share_the_cores_once_none_is_waiting(tmp_path):
    jobs = make_plan(Space.load("quick"), tmp_path / "out").jobs[:3]
    searcher, shares = (
        _AsAllocated(Allocation([[job] for job in jobs], Settings(tmp_path), 4), tmp_path, 4),
        [],
    )
    assert [searcher.suggest(job.name)["run"] for job in jobs] == [job.name for job in jobs]
    for job in jobs:
        assert searcher.suggest("more") is None
        shares.append(_share_of_cores(tmp_path))
        searcher.on_trial_complete(job.name)
    assert shares == [1, 2, 4] and searcher.suggest("more") == searcher.FINISHED
