"""The columns that tell runs apart, in a table with many rows a run."""

from typing import Any

from lit_grok.config import BUDGET
from lit_grok.runs.folder import RunFolder


def run_labels(run: RunFolder) -> dict[str, Any]:
    """The labels of one run, under the names of results.csv's columns."""
    manifest = run.manifest()
    config = manifest.config
    return {
        "run": run.name,
        "arm": manifest.arm,
        **config.model_dump(exclude={*config.marked(BUDGET)}),
        "split_seed": config.seed_of_split,
        "changed_by": "+".join(manifest.changed_by),
        "grok_epoch": manifest.epoch_of("grok"),
    }
