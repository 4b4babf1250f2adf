"""`report`: from sweeps to one page, its figures, and every number as JSON."""

from analysis.report.command import write_report

__all__ = ["write_report"]
