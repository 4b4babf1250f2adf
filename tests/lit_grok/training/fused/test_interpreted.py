"""Runs `on_device.py` under Triton's interpreter, which is chosen before Triton is imported."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.lab import ROOT


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_the_kernels_pass_their_tests_under_the_interpreter():
    words = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("on_device.py"))]
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(words, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
