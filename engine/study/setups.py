"""Decides whether two jobs ran in the same setup, so that their results can be compared.

A job records invariants of four kinds:

- Settings, such as the temperature, must be equal.
- Labels, such as a library's version or the device, may differ if the jobs' probes agree.
- Memory settings, such as a batch size, never matter.
- Those of the grader are checked by regrading, in ``grading/consistency.py``.
"""

from typing import NamedTuple

from shamrun.engine.core import RECORDED_LIBRARIES, digest
from shamrun.engine.study.probes import Probe, SetupDifference, probe_differences

Invariants = dict[str, str]
"""The settings and labels that a job ran with, by name."""
_MEMORY_SETTINGS = (
    "trainer.per_device_train_batch_size",
    "trainer.gradient_accumulation_steps",
    "trainer.steps_per_generation",
    "trainer.activation_checkpointing",
    "decoding.batch_size",
)
_LABELS = (
    *RECORDED_LIBRARIES,
    "device",
    "driver",
    "shamrun's source",
    "grader",
    "backend",
    "backend.attention",
    "backend.float32_matmul",
)
_LABELS_IN_PLACE_OF_A_PROBE = ("device", "backend", "torch", "transformers", "tokenizers", "trl", "peft")
"""A record of study format 1 has no probe, so these labels must be equal."""


class JobSetup(NamedTuple):
    """What one job ran with: its invariants, and its measurement of the base model."""

    invariants: Invariants
    probe: Probe | None


def setup_differences(first: JobSetup, second: JobSetup) -> list[SetupDifference]:
    """The reasons why the results of two jobs cannot be compared. Empty if they can."""
    in_settings = setting_differences(first.invariants, second.invariants)
    if first.probe and second.probe:
        dtype = first.invariants.get("dtype", "")
        return [*in_settings, *probe_differences(first.probe, second.probe, dtype)]
    in_labels = label_differences(first.invariants, second.invariants)
    return in_settings + [label for label in in_labels if label.name in _LABELS_IN_PLACE_OF_A_PROBE]


def without_training_settings(setup: JobSetup) -> JobSetup:
    """The part of a training job's setup that two methods share: the model, its dtype and what was declared.

    Its probe depends on the training settings. The probes of the two methods' evals are compared instead.
    """
    shared = {
        name: value
        for name, value in setup.invariants.items()
        if name in ("model", "dtype") or name.startswith("declared.")
    }
    return JobSetup(shared, probe=None)


def setting_differences(first: Invariants, second: Invariants) -> list[SetupDifference]:
    """The differences in the settings that must be equal."""
    return [
        difference
        for difference in _all_differences(first, second)
        if not _is_label(difference.name) and difference.name not in _MEMORY_SETTINGS
    ]


def label_differences(first: Invariants, second: Invariants) -> list[SetupDifference]:
    """The differences of library, driver or device, which alone block nothing."""
    return [
        difference
        for difference in _all_differences(first, second)
        if _is_label(difference.name) and difference.name != "grader"
    ]


def environment_name_from_labels(invariants: Invariants) -> str:
    """The id of the environment of a record that has no probe."""
    return digest([invariants.get(name) for name in _LABELS_IN_PLACE_OF_A_PROBE])[:12]


def _is_label(name: str) -> bool:
    return name in _LABELS or name.startswith("vllm.")


def _all_differences(first: Invariants, second: Invariants) -> list[SetupDifference]:
    """The invariants whose values differ. One that only one job has is new in its release, and is ignored."""
    return [
        SetupDifference(name, value, second[name])
        for name, value in first.items()
        if name in second and second[name] != value
    ]
