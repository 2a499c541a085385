"""Time and memory at ten times the items, the checkpoints and the prompt pairs, on SmolLM2-135M.

PYTHONPATH=tests python tests/benchmarks/scaling.py
"""

import tempfile
from pathlib import Path

from shamrun.engine.core.text import format_gigabytes
from shamrun.engine.protocol.reading import read_bundled_protocol
from shamrun.engine.study.folder import Study
from support import studies
from support.commands import SHAMRUN
from support.meter import measure

DEMO = read_bundled_protocol("binding")


def study_of(folder, items, checkpoints):
    edits = {
        "training.steps": checkpoints,
        "design": {"checkpoints": [*range(checkpoints + 1)]},
        "outcomes": [{"id": "target", "task": {"builtin": "binding", "items": items}}],
        "circuits": {},
    }
    return ["run", Study.create(folder, studies.edited(DEMO.text, studies.ONE_RUN | edits)).path]


def patch_of(folder, pairs):
    return ["patch", "--model", DEMO.protocol.model.name, "--tasks", "binding", "--n-prompts", str(pairs)]


CASES = {
    "items, at 3 checkpoints": (300, lambda folder, size: study_of(folder, size, 3)),
    "steps and checkpoints, of 300 items": (3, lambda folder, size: study_of(folder, 300, size)),
    "prompt pairs": (24, patch_of),
}
for name, (small, command) in CASES.items():
    for size in (small, 10 * small):
        with tempfile.TemporaryDirectory() as scratch:
            cost = measure([SHAMRUN, *command(Path(scratch, "study"), size)], Path(scratch, "home"))
        print(f"{size:5,} {name:36} {cost.seconds:6.1f} s, {format_gigabytes(cost.peak_bytes)}", flush=True)
