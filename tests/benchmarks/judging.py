"""Times ``judge`` on a table, and ``shamrun verdict`` on its file, from 60,000 rows to 6 million.

python tests/benchmarks/judging.py
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

from shamrun.engine import judge

ARMS, SEEDS, STEPS, OUTCOMES = ["main", "shuffled"], range(3), range(0, 50, 10), ["target", "control"]


def shuffled_table(rows):
    items = [f"item-{number}" for number in range(rows // 60)]
    labels = {"arm": ARMS, "seed": SEEDS, "step": STEPS, "outcome": OUTCOMES, "item": items}
    table = pd.MultiIndex.from_product(labels.values(), names=labels).to_frame(index=False)
    rate = 0.4 + 0.005 * table.step * (table.arm == "main") * (table.outcome == "target")
    table["score"] = (np.random.default_rng(0).random(rows) < rate).astype(float)
    return table.sample(frac=1, random_state=0, ignore_index=True)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


for rows in (60_000, 600_000, 6_000_000):
    table = shuffled_table(rows)
    judge_seconds = sorted(seconds(lambda table=table: judge(table)) for _ in range(3))[1]
    tracemalloc.start()
    assert judge(table).verdict == "promoted"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(file := Path(folder, "scores.csv"), index=False)
        command = [Path(sys.executable).with_name("shamrun"), "verdict", file]
        command_seconds = seconds(
            lambda command=command: subprocess.run(command, check=True, capture_output=True)
        )
    print(
        f"{rows:>9,} rows: judge {judge_seconds:.3f} s and {peak / 2**20:.0f} MB; "
        f"the command {command_seconds:.1f} s"
    )
