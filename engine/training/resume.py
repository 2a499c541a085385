"""Saves and reads everything that a run needs to resume, in one safetensors file without any pickle.

No random state is saved, since every random draw in training is derived from the seed and the step.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from shamrun.engine.core import atomic_path
from shamrun.engine.model import Weights, hash_tensors, read_tensors, write_tensors
from shamrun.engine.study import StepLog


@dataclass(frozen=True)
class ResumeState:
    """The state of a run after one of its steps."""

    weights: Weights
    optimizer: dict[str, Any]
    """The optimizer's ``state_dict``."""
    scheduler: dict[str, Any]
    """The learning rate scheduler's ``state_dict``."""
    log: list[StepLog]

    @property
    def step(self) -> int:
        """The number of steps that the run has taken."""
        return len(self.log)


def write_resume_state(
    path: Path, weights: Weights, optimizer: Optimizer, scheduler: LRScheduler, log: list[StepLog]
) -> None:
    """Write the state from which a run can resume, atomically and with a checksum."""
    optimizer_state = optimizer.state_dict()
    tensors = {f"adapter/{name}": tensor for name, tensor in weights.items()}
    for parameter_index, moments in optimizer_state["state"].items():
        for name, tensor in moments.items():
            tensors[f"moments/{parameter_index}/{name}"] = tensor
    non_tensors = {
        "groups": optimizer_state["param_groups"],
        "scheduler": scheduler.state_dict(),
        "log": [dict(step_log) for step_log in log],
    }
    tensors["rest"] = _text_to_tensor(json.dumps(non_tensors))
    tensors["hash"] = _text_to_tensor(hash_tensors(tensors))
    with atomic_path(path) as draft:
        write_tensors(tensors, draft)


def read_resume_state(path: Path) -> ResumeState | None:
    """Read a run's saved state. Return ``None`` if the file is missing or damaged."""
    tensors = read_tensors(path)
    if tensors is None:
        return None
    checksum = tensors.pop("hash", None)
    if checksum is None or not torch.equal(checksum, _text_to_tensor(hash_tensors(tensors))):
        return None
    non_tensors = json.loads(tensors.pop("rest").numpy().tobytes())
    weights: Weights = {}
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        if key.startswith("adapter/"):
            weights[key.removeprefix("adapter/")] = tensor
        else:
            _, parameter_index, name = key.split("/")
            moments.setdefault(int(parameter_index), {})[name] = tensor
    return ResumeState(
        weights=weights,
        optimizer={"state": moments, "param_groups": non_tensors["groups"]},
        scheduler=non_tensors["scheduler"],
        log=[StepLog(**fields) for fields in non_tensors["log"]],
    )


def _text_to_tensor(text: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
