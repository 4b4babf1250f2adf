import os
import signal
import sys
from pathlib import Path

import pytest
from support.lab import ROOT
from support.processes import running

from analysis.report.pool import Pool

PROGRAM = """
import os, signal, time
from analysis.report.pool import Pool
from lit_grok.command import exit_with

def work(_):
    ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    os.write(1, f"ignores Ctrl-C: {ignored}\\n".encode())
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
exit_with(lambda: Pool(2).map(work, [1, 2], "waiting"))
"""


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)],
    ids=["ctrl-c", "kill-9"],
)
def test_no_worker_outlives_the_command(send, number, status, tmp_path):
    with running([sys.executable, "-c", PROGRAM], tmp_path, PYTHONPATH=str(ROOT)) as command:
        command.until(lambda: command.output.count("ignores Ctrl-C") == 2)
        send(command.process.pid, number)
        assert command.finish() == status and "Traceback" not in command.output
    assert command.output.count("ignores Ctrl-C: True") == 2


def test_workers_follow_the_working_folder(tmp_path, monkeypatch):
    for folder in (ROOT, tmp_path):
        monkeypatch.chdir(folder)
        assert Pool(2).map(Path.absolute, [Path("x")] * 2, "") == [folder / "x"] * 2
