"""Decides whether two jobs ran in the same setup, so that their results can be compared.

A job records invariants of four kinds. Settings, such as the temperature, must be equal. Labels, such as a
library's version, may differ if the jobs' probes agree. Settings that only fit the work into memory never
matter. Those of grading are checked by regrading, in ``grading/consistency.py``.
"""

from typing import NamedTuple

from shamrun.engine.core import LIBRARIES, digest
from shamrun.engine.study.probes import Difference, Probe, probe_differences

Invariants = dict[str, str]
_OF_MEMORY = (
    "trainer.per_device_train_batch_size",
    "trainer.gradient_accumulation_steps",
    "trainer.steps_per_generation",
    "trainer.activation_checkpointing",
    "decoding.batch_size",
)
_LABELS = (
    *LIBRARIES,
    "device",
    "driver",
    "shamrun's source",
    "grader",
    "backend",
    "backend.attention",
    "backend.float32_matmul",
)
_IN_PLACE_OF_A_PROBE = ("device", "backend", "torch", "transformers", "tokenizers", "trl", "peft")
"""A record of format 1 has no probe, so these labels must be equal."""


class Setup(NamedTuple):
    """What one job ran with."""

    invariants: Invariants
    probe: Probe | None


def differences(one: Setup, other: Setup) -> list[Difference]:
    """Why the results of two jobs cannot be compared. If they can, nothing."""
    found = setting_differences(one.invariants, other.invariants)
    if one.probe and other.probe:
        return [*found, *probe_differences(one.probe, other.probe, one.invariants.get("dtype", ""))]
    labels = label_differences(one.invariants, other.invariants)
    return [*found, *(each for each in labels if each.name in _IN_PLACE_OF_A_PROBE)]


def setting_differences(one: Invariants, other: Invariants) -> list[Difference]:
    return [each for each in _unequal(one, other) if not _is_label(each.name) and each.name not in _OF_MEMORY]


def label_differences(one: Invariants, other: Invariants) -> list[Difference]:
    """The differences of library, driver or device, which alone block nothing."""
    return [each for each in _unequal(one, other) if _is_label(each.name) and each.name != "grader"]


def name_from_labels(invariants: Invariants) -> str:
    """The name of the environment of a record that has no probe."""
    return digest([invariants.get(name) for name in _IN_PLACE_OF_A_PROBE])[:12]


def _is_label(name: str) -> bool:
    return name in _LABELS or name.startswith("vllm.")


def _unequal(one: Invariants, other: Invariants) -> list[Difference]:
    """A name that only one of them has was added by a later release, and says nothing."""
    return [
        Difference(name, value, other[name]) for name, value in one.items() if other.get(name, value) != value
    ]
