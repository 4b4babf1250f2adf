import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

PROGRAM = """
import os, signal, time
from analysis.report.pool import Pool
from lit_grok.command import exit_with

def work(_):
    os.write(1, f"{os.getpid()} {signal.getsignal(signal.SIGINT) == signal.SIG_IGN}\\n".encode())
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
exit_with(lambda: Pool(2).map(work, [1, 2], "waiting"))
"""


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)],
    ids=["ctrl-c", "kill-9"],
)
def test_no_worker_outlives_the_command(send, number, status):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    words, root = [sys.executable, "-c", PROGRAM], Path(__file__).parents[3]
    command = subprocess.Popen(words, cwd=root, start_new_session=True, **pipes)
    lines = [command.stdout.readline().split() for _ in range(2)]
    workers = [psutil.Process(int(pid)) for pid, _ in lines]
    send(command.pid, number)
    try:
        _, errors = command.communicate(timeout=60)  # the pipes close with the last worker
    except subprocess.TimeoutExpired:
        for worker in workers:
            worker.kill()
        raise
    assert command.returncode == status and "Traceback" not in errors
    assert [ignores_ctrl_c for _, ignores_ctrl_c in lines] == ["True", "True"]
