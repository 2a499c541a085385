"""Times the demo to its first chart point and to its verdict. The model is fetched beforehand.

PYTHONPATH=tests python tests/benchmarks/demo.py [NAME] [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

from shamrun.engine.core import hub
from shamrun.engine.core.text import format_gigabytes
from shamrun.engine.protocol.reading import read_bundled_protocol
from shamrun.engine.study.judgement import Judgement
from support.commands import SHAMRUN
from support.meter import measure

name = sys.argv[1] if sys.argv[1:] else "binding"
with tempfile.TemporaryDirectory() as scratch:
    folder, model = Path(scratch), read_bundled_protocol(name).protocol.model.name
    study, seconds_to_eval = Path(sys.argv[2]) if sys.argv[2:] else folder / "study", {}
    hub.fetch_model(model, hub.pin_model(model, None, folder, None), folder)

    def watch(seconds):
        if len(seconds_to_eval) < 2:
            for count, _ in enumerate(study.glob("evals/target/*/1/eval.json")):
                seconds_to_eval.setdefault(count, seconds)

    cost = measure([SHAMRUN, "demo", name, "--dir", study], folder / "home", watch)
    print(
        f"The baseline's point after {seconds_to_eval[0]:.0f} s, "
        f"and the first checkpoint's after {seconds_to_eval[1]:.0f} s"
    )
    print(
        f"{Judgement.of(study).headline} after {cost.seconds:.0f} s, "
        f"in at most {format_gigabytes(cost.peak_bytes)}"
    )
