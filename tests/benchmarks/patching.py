"""Times a cold ``shamrun patch`` of GPT-2 on 40 IOI pairs beside a TransformerLens script, imports included.

PYTHONPATH=tests python tests/benchmarks/patching.py
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from shamrun.engine.core import hub
from shamrun.engine.core.text import format_gigabytes
from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.tasks.pair_tasks import draw_pairs
from support.commands import SHAMRUN
from support.meter import measure

MODEL = "openai-community/gpt2"
with tempfile.TemporaryDirectory() as place:
    folder = Path(place)
    hub.fetch(MODEL, hub.pin(MODEL, None, folder, None), folder)
    (pairs := folder / "pairs.jsonl").write_text(
        "\n".join(p.model_dump_json() for p in draw_pairs("ioi", 40))
    )
    ours = measure([SHAMRUN, "patch", "--model", MODEL, "--pairs", pairs, "--json"], folder / "home")
    (found,) = json.loads(ours.output)["results"]
    script = [sys.executable, Path(__file__).with_name("stock_patch.py"), pairs, folder / "stock.json"]
    stock = measure(script, folder / "home", **LaunchSettings.here("").environment(os.environ))
    theirs = json.loads((folder / "stock.json").read_text())

for name, cost in (("shamrun", ours), ("TransformerLens", stock)):
    print(f"{name:16} {cost.seconds:6.1f} s, {format_gigabytes(cost.peak)}")
apart = max(np.abs(np.subtract(found[part], theirs[part])).max() for part in ("heads", "mlps"))
shorter = stock.seconds - theirs["stream seconds"]
print(f"{stock.seconds / ours.seconds:.1f} times faster; heads' and MLPs' APs differ by at most {apart:.1g}")
print(f"The stream has {len(found['positions'])} columns, and {len(theirs['stream'][0])} in the script.")
print(f"Without the stream the script takes {shorter:.1f} s, or {shorter / ours.seconds:.1f} times as long.")
