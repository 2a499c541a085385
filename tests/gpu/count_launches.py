"""Counts vLLM's kernel launches per decoded token on a simulated GPU: python count_launches.py STUDY

It prints one line of JSON, which also has the names of the adapter's weights.
"""

import json
import sys
from pathlib import Path

from shamrun.engine.core.progress import Progress
from shamrun.engine.model import adapters
from shamrun.engine.model.backends.transformers_generation import SamplingSettings
from shamrun.engine.study.folder import Study
from shamrun.engine.training.setup import TrainingSetup
from simulated_gpu.cards import counter


def count_launches(setup, tokens):
    sampling = SamplingSettings(tokens, temperature=1.0, top_p=1.0, top_k=0, can_stop_early=False)
    before = counter("launches").value
    setup.engine.generate(setup.prompts[:4], sampling, [[0]] * 4)
    return counter("launches").value - before


def main(study_path):
    with TrainingSetup(Study.open(study_path), seed=0, arms=3, progress=Progress()) as setup:
        weights = {name: value + 0.01 for name, value in adapters.weights_of(setup.trainable_model).items()}
        setup.engine.use_checkpoints(weights, weights, None)
        count_launches(setup, 4)  # the first call also compiles kernels
        short = count_launches(setup, 4)
        long = count_launches(setup, 24)
        print(json.dumps({"launches per token": (long - short) / 20, "adapted": list(weights)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
