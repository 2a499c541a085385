"""shamrun's own jobs, measured: python -m benchmarks.gpu_study.shamrun_side train|eval CARD STUDY"""

import json
import sys
import time
from contextlib import contextmanager

began = time.perf_counter()

import torch

from benchmarks.gpu_study.meters import between, meter_for
from benchmarks.gpu_study.workload import Script
from shamrun.engine.core.progress import Progress
from shamrun.engine.evaluation import run as evaluation
from shamrun.engine.job_functions.train_and_evaluate import run_study_job
from shamrun.engine.model import adapters
from shamrun.engine.model.answering import generate_answers
from shamrun.engine.training import recorder


class Readings(Progress):
    """Reads the meter whenever the job reports: at its start, and after each step of all arms."""

    def __init__(self, meter, script):
        self.meter, self.script, self.readings = meter, script, []
        self.start_seconds = None

    def report(self, done, total):
        self.start_seconds = self.start_seconds or time.perf_counter() - began
        self.readings.append((done, self.meter.read(), self.script.cost.copy(), self.script.tokens))

    def since(self, first, last):
        (done, total, sampling, tokens), after = self.readings[first], self.readings[last]
        return {
            "units": after[0] - done,
            "total": between(total, after[1]),
            "sampling": between(sampling, after[2]),
            "tokens": after[3] - tokens,
        }


def start_with_nonzero_adapters():
    """Start with a non-zero adapter. With a zero one, shamrun skips work that every later step needs."""
    begin = recorder.RunRecorder.on_train_begin

    def begin_with_nonzero_adapter(*arguments, **kwargs):
        begin(*arguments, **kwargs)
        for name, parameter in kwargs["model"].named_parameters():
            if "lora_B" in name:
                parameter.data.fill_(1e-4)

    recorder.RunRecorder.on_train_begin = begin_with_nonzero_adapter


def warm_up_evals():
    """Have a few answers generated before the measured eval, so that Triton has compiled its kernels."""
    open_sampler = evaluation.open_sampler

    @contextmanager
    def warmed_up(study, progress):
        with open_sampler(study, progress) as sampler:
            (checkpoint,) = study.path.glob("runs/main/0/1/step-*")
            sampler.use_checkpoints(adapters.read_weights(checkpoint))
            for items in study.pinned.outcome_items.values():
                generate_answers(sampler, study.items(items)[:16], study.protocol.decoding)
            yield sampler

    evaluation.open_sampler = warmed_up


def main(kind, card, study):
    meter = meter_for(card)
    progress = Readings(meter, Script(meter))
    if kind == "train":
        start_with_nonzero_adapters()
        saves = []
        save = recorder.write_resume_state

        def measured_save(*arguments):
            before = meter.read()
            save(*arguments)
            saves.append(between(before, meter.read())["seconds"])

        recorder.write_resume_state = measured_save
        recorder.SAVE_EVERY_SECONDS = float("inf")
        run_study_job(progress, study, "train", "main", 0)
        # The first step compiles kernels, and the last one saves.
        cost = progress.since(1, -2) | {"save_seconds": min(saves)}
    else:
        warm_up_evals()
        run_study_job(progress, study, "eval", "main", 0)
        cost = progress.since(-2, -1)
    peak = torch.cuda.max_memory_reserved()
    print(json.dumps(cost | {"start_seconds": progress.start_seconds, "peak_bytes": peak}))


main(*sys.argv[1:])
