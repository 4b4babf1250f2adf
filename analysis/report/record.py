"""All that the report takes from one run's files, stored until one of those files changes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from analysis.inspect_results import inspection
from analysis.inspecting.parts import Part, find_parts
from analysis.report import traces
from analysis.report.fingerprint import fingerprint
from analysis.report.formation import block_rises
from analysis.report.measures import own_numbers
from analysis.report.runs import Run, message
from analysis.user_models import name_models
from lit_grok.errors import NotNamed, RunError, Undefined
from lit_grok.events import COMPARED_AT, SOLVED
from lit_grok.instruments.result import Json
from lit_grok.runs.snapshot import Snapshot, open_snapshot, snapshots
from lit_grok.runs.store import Store
from lit_grok.threads import one_thread

TRACES = "traces"
# Only grokked runs are pooled, and a run's own figure shows neither of these.
POOLED_ONLY = ("probes", "neurons")
MOST_ROWS = 40  # of an instrument's list; `inspect` has the longer ones
_NEURON_KEYS = (
    "total",
    "live",
    "by_block",
    "by_subgroup",
    "unassigned",
    "unembedding",
    "undefined",
)


def run_record(
    run: Run, parts: Sequence[str], models: Sequence[str] = (), at: float = COMPARED_AT
) -> Json:
    """`inspection`, `numbers`, `fits_over_time`, `rises`, `note`, `problems`, `curves`, `energy`.

    A record with a problem is not stored, so the problem is looked for again each time.
    """
    name_models(models)  # in a worker process too
    found = find_parts(parts, [TRACES])
    if stored := stored_record(run, found, at):
        return stored
    (name, key), reader = _entry(run, found, at), _Reader(run, found, at)
    with one_thread():
        record = reader.read()
    if not (record["problems"] or reader.lacks_model):
        Store(run.folder).put(name, key, record, {})
    return record


def stored_record(run: Run, parts: Sequence[Part], at: float) -> Json | None:
    entry = Store(run.folder).find(*_entry(run, parts, at))
    return entry and entry["result"]


def _entry(run: Run, parts: Sequence[Part], at: float) -> tuple[str, str]:
    """Its name in the store, and its key."""
    own = [p.instrument and (p.instrument.code, p.instrument.version) for p in parts]
    asked = [part.name for part in parts], at
    key = fingerprint(asked, own, run.manifest.model_dump(), _file_states(run))
    return f"report/{'-'.join(asked[0])[:150] or 'none'}", key


def _file_states(run: Run) -> list[tuple[str, int, int]]:
    folder, states = run.folder, []
    files = [folder.metrics_path, folder.energy_path, folder.checkpoint_path]
    for path in (*files, *folder.snapshot_paths().values()):
        with suppress(OSError):
            state = path.stat()
            states.append((path.name, state.st_size, state.st_mtime_ns))
    return states


class _Reader:
    def __init__(self, run: Run, parts: Sequence[Part], at: float) -> None:
        self.run, self.parts, self.at, self.lacks_model = run, parts, at, False
        self.record: Json = dict.fromkeys(("inspection", "fits_over_time", "rises"))
        self.record |= {"curves": None, "energy": None, "numbers": {}, "note": "", "problems": []}

    def read(self) -> Json:
        if self.run.manifest.last is not None:
            with self._naming_damage():
                self.record["curves"] = traces.learning_curves(self.run)
        if self.parts:
            with self._naming_damage():
                try:
                    self._measure()
                except (NotNamed, Undefined) as error:
                    self.record["note"], self.lacks_model = f"not measured: {error}", True
        return self.record

    def _measure(self) -> None:
        run, record = self.run, self.record
        snapshot, epochs = self._choose_snapshot()
        if snapshot is None:
            wanted = f" with a test accuracy of {SOLVED}" * (run.outcome == "grokked")
            record["note"] = f"not measured: it has no readable snapshot{wanted}"
            return
        pooled = run.outcome == "grokked"
        left_out = (TRACES, *(() if pooled else POOLED_ONLY))
        parts = [part for part in self.parts if part.name not in left_out]
        found = inspection(run.folder, snapshot, parts, normal_only=True, targets=["ab"])
        record["numbers"] = own_numbers(found, parts)
        if found.get("neurons"):
            found["neurons"] = {key: found["neurons"][key] for key in _NEURON_KEYS}
        for part in parts:
            if part.instrument and isinstance(own := found[part.name], dict):
                long = [k for k, x in own.items() if isinstance(x, list) and len(x) > MOST_ROWS]
                found[part.name] = {key: own[key] for key in own if key not in long}
        record["inspection"] = found
        if TRACES not in map(str, self.parts):
            return
        blocks = found.get("blocks") or []
        with self._naming_damage():
            times, shares = traces.energy_trace(run, snapshot, self._name)
            record["energy"] = traces.thinned_energy(times, shares)
            if pooled and blocks:
                record["rises"] = block_rises(run, blocks, times, shares, snapshot.epoch)
        used = [block["name"] for block in blocks if block["used"]]
        record["fits_over_time"] = traces.fits_over_time(run, epochs, snapshot, used)

    def _choose_snapshot(self) -> tuple[Snapshot | None, list[int]]:
        """The one to measure, and the epochs of all. Each is opened, so that damage is found."""
        last, epochs = None, []
        for snapshot in snapshots(self.run.folder, self._name, reverse=True):
            if snapshot.identity != self.run.manifest.config_hash:
                self._name(RunError(f"{self.run.id}: {snapshot.name} belongs to another run"))
                continue
            epochs.append(snapshot.epoch)
            last = last or snapshot
        if (grok := self.run.manifest.epoch_of("grok")) is None or last is None:
            return last, epochs
        # Measures drift after grokking, and a run may have collapsed at the point itself.
        nearest = sorted(epochs, key=lambda epoch: abs(epoch - self.at * grok))
        opened = (last if e == last.epoch else open_snapshot(self.run.folder, e) for e in nearest)
        return next(filter(self._solved, opened), None), epochs

    def _solved(self, snapshot: Snapshot) -> bool:
        accuracy = inspection(self.run.folder, snapshot, ())["test_accuracy"]
        return accuracy is not None and accuracy >= SOLVED

    def _name(self, error: BaseException) -> None:
        text = message(self.run.folder, error)
        if text not in self.record["problems"]:
            self.record["problems"].append(text)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (RunError, OSError) as error:
            self._name(error)
