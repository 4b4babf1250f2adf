"""One run, as the report lists it."""

from dataclasses import dataclass, field
from typing import Any, Self

from analysis.report.record import BlockRise, CosetShare, Fits, Record
from analysis.report.runs import ReportedRun, message
from analysis.report.settings import setting_id
from analysis.stats.estimate import finite
from lit_grok.instruments.verdict import Verdict


@dataclass
class RunRow:
    """An imported model has no `setting`, `seed` or `budget`.

    `figure` names the run's own figure, and `figures` those that instruments drew of it.
    """

    id: str
    group: str
    setting: str | None
    seed: int | None
    arm: str
    config_hash: str
    table_hash: str
    status: str
    engine: str
    changed_by: list[str]
    stopped_by: str | None
    outcome: str
    error: str | None
    budget: int | None
    fit_epoch: int | None
    onset_epoch: int | None
    grok_epoch: int | None
    diverged_epoch: int | None
    last: dict[str, int | float | None] | None
    peak_test_acc: float | None
    measured_at: float | None
    measures: dict[str, int | float | None]
    note: str
    import_notes: list[str]
    inspection: dict[str, Any] | None
    verdict: Verdict | None
    verdict_over_time: list[CosetShare]
    rises: list[BlockRise] | None
    fits_over_time: list[Fits] | None
    figure: str | None = None
    figures: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, run: ReportedRun, record: Record) -> Self:
        manifest, last = run.manifest, run.manifest.last
        return cls(
            id=run.id,
            group=run.label,
            setting=None if run.imported else setting_id(manifest.config.setting()),
            seed=None if run.imported else run.seed,
            arm=manifest.arm,
            config_hash=manifest.config_hash,
            table_hash=manifest.table_hash,
            status=manifest.status,
            engine=manifest.engine,
            changed_by=manifest.changed_by,
            stopped_by=manifest.stopped_by,
            outcome=run.outcome,
            error=manifest.error and message(run.folder, manifest.error),
            budget=None if run.imported else manifest.config.budget,
            fit_epoch=manifest.epoch_of("fit"),
            onset_epoch=manifest.epoch_of("onset"),
            grok_epoch=run.grok_epoch,
            diverged_epoch=manifest.epoch_of("diverged"),
            last={k: finite(x) for k, x in last} | {"epoch": last.epoch} if last else None,
            peak_test_acc=manifest.peak_test_acc,
            measured_at=record.multiple,
            measures=record.values(),
            note=record.note,
            import_notes=manifest.notes if run.imported else [],
            inspection=record.inspection,
            verdict=record.verdict,
            verdict_over_time=record.verdict_over_time,
            rises=record.rises,
            fits_over_time=record.fits_over_time,
        )
