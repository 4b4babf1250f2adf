"""Results under a run's analysis/, reused while the weights and the instruments are the same."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from lit_grok.command import describe, tell
from lit_grok.instruments import VERSION
from lit_grok.instruments.forward import weights_digest
from lit_grok.runs.atomic import write_atomic
from lit_grok.runs.folder import RunFolder
from lit_grok.runs.provenance import provenance
from lit_grok.runs.snapshot import Snapshot
from lit_grok.threads import one_thread


class Store:
    """One JSON file for each snapshot and part: analysis/inspect/epoch_0001200.blocks.json."""

    def __init__(self, run: RunFolder) -> None:
        self.folder = run.analysis_dir / "inspect"
        self.training_commit = run.manifest().training_revision
        self._warned = False

    def get(
        self, snapshot: Snapshot, part: str, compute: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        """The stored entry, made first if need be. `compute`'s answer is under `result`."""
        path = self.folder / f"epoch_{snapshot.epoch:07d}.{part}.json"
        key = {"instruments_version": VERSION, "digest": snapshot_digest(snapshot)}
        try:
            stored = json.loads(path.read_bytes())
            if key.items() <= stored.items() and stored["checksum"] == _checksum(stored["result"]):
                return stored
        except (OSError, ValueError, KeyError, AttributeError):
            pass  # missing or damaged, and it can be made again
        with one_thread():  # as in training and replay, whose numbers these must equal
            result = compute()
        entry = {
            "snapshot": snapshot.name,
            "epoch": snapshot.epoch,
            "training_commit": self.training_commit,
            "analysis_commit": provenance().revision,
            **key,
            "checksum": _checksum(result),
            "result": result,
        }
        text = json.dumps(entry, allow_nan=False)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomic(path, text + "\n")
        except OSError as error:  # an archived run can still be inspected
            if not self._warned:
                tell(f"warning: the results are not stored: {describe(error)}")
            self._warned = True
        return json.loads(text)


def snapshot_digest(snapshot: Snapshot) -> str:
    """Of all that an instrument reads: the weights, the table and the split."""
    split = (snapshot.split_seed, snapshot.config.train_frac)
    parts = f"{weights_digest(snapshot.weights)} {snapshot.group.digest} {split}"
    return hashlib.sha256(parts.encode()).hexdigest()


def _checksum(result: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(result).encode()).hexdigest()
