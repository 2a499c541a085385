"""Kills the queue's processes at random, and checks that no job is lost.

PYTHONPATH=tests python tests/benchmarks/soak.py [KILLS] [SEED]
"""

import sys
import tempfile
from pathlib import Path

from shamrun.engine.jobs.local.folder import QueueFolder
from shamrun.engine.jobs.local.queue import LocalQueue
from support.queues import DummyJobs, power_off
from support.soak import soak

if __name__ == "__main__":
    kills = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with tempfile.TemporaryDirectory() as folder:
        home = QueueFolder(Path(folder) / "queue")
        home.make()
        try:
            tally = soak(DummyJobs(LocalQueue(home), Path(folder)), kills, seed)
        finally:
            power_off(home)
    print("\n".join(f"{count:5} {name}" for name, count in sorted(tally.items())))
    print("No job was lost or recorded twice, none overlapped, and no process was left.")
