"""`report`: from sweeps to one page, its figures, and every number as JSON."""

from analysis.report.command import write_report
from analysis.report.in_python import findings_of, plot_run, plot_sweep

__all__ = ["findings_of", "plot_run", "plot_sweep", "write_report"]
