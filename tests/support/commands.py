"""Runs the installed command."""

import os
import subprocess
import sys
from pathlib import Path

SHAMRUN = Path(sys.executable).with_name("shamrun")


def shamrun(*arguments, fails=False):
    """Run ``shamrun``, and assert that it succeeds, or with ``fails`` that it fails without a traceback."""
    result = subprocess.run(
        [SHAMRUN, *arguments],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"COLUMNS": "200"},
        timeout=600,
    )
    assert bool(result.returncode) == fails, result.stderr
    assert "Traceback" not in result.stderr
    return result
