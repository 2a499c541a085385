"""Runs the installed command."""

import os
import subprocess
import sys
from pathlib import Path

SHAMRUN = Path(sys.executable).with_name("shamrun")


def shamrun(*arguments, fails=False):
    done = subprocess.run(
        [SHAMRUN, *arguments],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"COLUMNS": "200"},
        timeout=600,
    )
    assert bool(done.returncode) == fails, done.stderr
    assert "Traceback" not in done.stderr
    return done
