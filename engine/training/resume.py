"""All that a run needs to go on from a step, in one file that holds no pickle.

No random state is among it: every draw in training is keyed on the seed and the step.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from shamrun.engine.core import atomic_path
from shamrun.engine.model import Weights, read_tensors, values_hash, write_tensors
from shamrun.engine.study import StepLog


@dataclass(frozen=True)
class Saved:
    adapter: Weights
    optimizer: dict[str, Any]
    scheduler: dict[str, Any]
    log: list[StepLog]

    @property
    def step(self) -> int:
        return len(self.log)


def write_state(
    path: Path, adapter: Weights, optimizer: Optimizer, scheduler: LRScheduler, log: list[StepLog]
) -> None:
    state = optimizer.state_dict()
    rest = {
        "groups": state["param_groups"],
        "scheduler": scheduler.state_dict(),
        "log": [dict(row) for row in log],
    }
    tensors = {f"adapter/{name}": tensor for name, tensor in adapter.items()}
    tensors |= {
        f"moments/{k}/{name}": t for k, moments in state["state"].items() for name, t in moments.items()
    }
    tensors["rest"] = _as_tensor(json.dumps(rest))
    tensors["hash"] = _as_tensor(values_hash(tensors))
    with atomic_path(path) as draft:
        write_tensors(tensors, draft)


def read_state(path: Path) -> Saved | None:
    """``None`` if the file is absent or damaged."""
    if (tensors := read_tensors(path)) is None:
        return None
    recorded = tensors.pop("hash", None)
    if recorded is None or not torch.equal(recorded, _as_tensor(values_hash(tensors))):
        return None
    rest = json.loads(tensors.pop("rest").numpy().tobytes())
    adapter: Weights = {}
    moments: dict[int, Weights] = {}
    for key, tensor in tensors.items():
        kind, *number, name = key.split("/")
        (adapter if kind == "adapter" else moments.setdefault(int(number[0]), {}))[name] = tensor
    optimizer = {"state": moments, "param_groups": rest["groups"]}
    return Saved(adapter, optimizer, rest["scheduler"], [StepLog(**row) for row in rest["log"]])


def _as_tensor(text: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
