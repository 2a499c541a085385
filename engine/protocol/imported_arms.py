"""Checks and hashes the checkpoints of the arms that were trained elsewhere, for a freeze."""

from pathlib import Path
from typing import TYPE_CHECKING

from shamrun import engine
from shamrun.engine.core import Digest, RunId, UserError, hub
from shamrun.engine.protocol.arms import REAL_REWARD
from shamrun.engine.protocol.design_settings import Arm
from shamrun.engine.protocol.document import ProblemList
from shamrun.engine.protocol.editing import flow_yaml
from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.protocol.training_settings import TrainingSettings
from shamrun.engine.protocol.versions import PinnedProtocol

if TYPE_CHECKING:  # it imports NumPy, which the workbench must not wait for
    from shamrun.engine.checkpoints import CheckpointFolder, TensorIndex

_PinsByRun = dict[str, dict[int, Digest]]


def pin_checkpoints(
    protocol: Protocol, revision: str, study: Path, old: PinnedProtocol | None, problems: ProblemList
) -> tuple[_PinsByRun, list[str]]:
    """The hash of each imported checkpoint, and warnings. An arm that is already frozen is not read again."""
    pins: _PinsByRun = {}
    warnings = []
    for k, arm in enumerate(protocol.runs):
        if not arm.checkpoints:
            continue
        if old and old.model_revision == revision and (frozen := _frozen_pins(old, protocol, arm.id)):
            pins |= frozen
            continue
        with problems.catch_at("runs", k, "checkpoints"):
            folders = _open_folders(protocol, arm, study)
            _check_folders(protocol, arm, folders, hub.fetch_model(protocol.model.name, revision, study))
            for run, by_step in folders.items():
                hashes = {step: folder.hash for step, folder in by_step.items()}
                _require_distinct(run, hashes, pins)
                pins[str(run)] = hashes
            if any(engine.checkpoints.was_trained_quantised(each[max(each)]) for each in folders.values()):
                warnings.append(
                    f"{arm.id} was trained on a quantised model, but is evaluated on the unquantised one, "
                    "which shamrun also trains its own arms on."
                )
    return pins, warnings


def approximate_checkpoint_pins(frozen: PinnedProtocol, protocol: Protocol, placeholder: str) -> _PinsByRun:
    """The frozen hashes of the imported checkpoints, or else a placeholder."""
    pins: _PinsByRun = {}
    for arm in protocol.imported_arms:
        new = {str(RunId(arm, seed)): {0: placeholder} for seed in protocol.seeds}
        pins |= _frozen_pins(frozen, protocol, arm) or new
    return pins


def _frozen_pins(frozen: PinnedProtocol, protocol: Protocol, arm: str) -> _PinsByRun:
    """An arm's frozen hashes, if nothing has changed that chooses or checks its checkpoints."""

    def settings(of: Protocol) -> object:
        training = of.training_of(arm)
        return of.arm(arm), set(of.seeds), of.trained_steps(arm), training.weights, training.lora

    if arm not in frozen.protocol.imported_arms or settings(frozen.protocol) != settings(protocol):
        return {}
    runs = (str(RunId(arm, seed)) for seed in protocol.seeds)
    return {run: frozen.imported[run] for run in runs}


def imported_folder(protocol: Protocol, study: Path, run: RunId, step: int) -> "CheckpointFolder":
    """Open the folder of one checkpoint of an imported run."""
    pattern = protocol.arm(run.arm).checkpoints or ""
    place = (study, pattern, run.seed, protocol.trained_steps(run.arm)[step])
    path = engine.checkpoints.folder_of(*place)
    if not path.is_dir():
        raise UserError(engine.checkpoints.explain_missing_folder(*place))
    return engine.checkpoints.open_checkpoint(path.resolve())


def _open_folders(protocol: Protocol, arm: Arm, study: Path) -> "dict[RunId, dict[int, CheckpointFolder]]":
    return {
        run: {step: imported_folder(protocol, study, run, step) for step in protocol.checkpoints[1:]}
        for run in protocol.run_ids
        if run.arm == arm.id
    }


def _check_folders(
    protocol: Protocol, arm: Arm, folders: "dict[RunId, dict[int, CheckpointFolder]]", base_folder: Path
) -> None:
    """Raise an error unless the checkpoints fit the base model and the arm's settings, and were trained."""
    base = engine.checkpoints.index_tensors(sorted(base_folder.glob("*.safetensors")))
    training = protocol.training_of(arm.id)
    names = list(filter(None, (protocol.model.name, arm.base_model)))
    all_folders = [folder for by_step in folders.values() for folder in by_step.values()]
    for folder in all_folders:
        engine.checkpoints.require_same_name(folder, names)
        engine.checkpoints.require_same_shapes(folder, base)
        _require_same_kind(folder, training, base, "this arm's `training`" if arm.role else "`training`")
    if arm.reward == REAL_REWARD:  # a placebo may leave the weights as they were
        for by_step in folders.values():
            engine.checkpoints.require_trained(by_step[max(by_step)], base)
    if training.weights == "full" and not arm.base_model:
        engine.checkpoints.require_same_start(all_folders, base)


def _require_same_kind(
    folder: "CheckpointFolder", training: TrainingSettings, base: "TensorIndex", section: str
) -> None:
    """Raise an error unless the arms that shamrun trains would have the same trainable weights."""
    if folder.is_adapter != (training.weights == "lora"):
        kind, value = ("an adapter", "lora") if folder.is_adapter else ("a whole model", "full")
        raise UserError(f"{folder.path} holds {kind}. Set `weights: {value}` under {section}.")
    if not folder.is_adapter:
        return
    lora = training.lora
    matrices = (
        name for name, tensor in engine.checkpoints.block_tensors(base).items() if len(tensor.shape) == 2
    )
    expected = {
        name
        for name in matrices
        if name.endswith(".weight")
        and int(name.split(".")[0]) >= lora.from_layer
        and (not lora.modules or name.split(".")[-2] in lora.modules)
    }
    found = folder.lora_settings
    if (found["rank"], found["alpha"]) == (lora.rank, lora.alpha) and expected == set(folder.adapted_weights):
        return
    if found == lora.model_dump(mode="json"):
        raise UserError(
            f"The adapter in {folder.path} leaves out some blocks, which `lora` cannot describe. Merge each "
            "checkpoint with PEFT's `merge_and_unload()`, save it in float32, and name those folders."
        )
    raise UserError(
        f"The adapter in {folder.path} is not the one that the protocol describes. "
        f"Set `lora: {flow_yaml(found)}` under {section}."
    )


def _require_distinct(run: RunId, hashes: dict[int, Digest], earlier: _PinsByRun) -> None:
    """Raise an error if a run is a copy of another, which would fake a replication."""
    last_step = max(hashes)
    for other, other_hashes in earlier.items():
        if other_hashes[last_step] == hashes[last_step]:
            raise UserError(
                f"{run} and {other} end with the same weights, so they are one run. Train each seed apart, "
                "or list fewer in `seeds`."
            )
