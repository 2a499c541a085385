"""Imports the checkpoints of a run that was trained elsewhere, in place of training it.

An adapter is copied into the study. A whole model is too large for that, so the study links to its files.
"""

import shutil
from pathlib import Path

from shamrun.engine.checkpoints import CheckpointFolder, name_in_block
from shamrun.engine.core import (
    Progress,
    RunId,
    UserError,
    atomic_path,
    file_lock,
    next_numbered_folder,
    utc_now,
)
from shamrun.engine.model import Weights, adapters, read_network, read_pretrained_info
from shamrun.engine.protocol import TrainingSettings, imported_folder
from shamrun.engine.study import (
    BASE_WEIGHTS_HASH,
    RunAttempt,
    RunRecord,
    Study,
    current_attempt,
    layout,
    record_first_result,
    run_key,
)


def import_run(study: Study, run: RunId, progress: Progress) -> None:
    """Import each checkpoint that is still missing, after checking that it is the one that was frozen."""
    with file_lock(layout.run_folder(study.path, run) / layout.LOCK_FILE, progress):
        attempt = current_attempt(study.path, study.pinned, run) or _new_attempt(study, run)
        record = attempt.record
        if record.finished:
            return
        training = study.protocol.training_of(run.arm)
        model: adapters.TrainableModel = read_network(study, read_pretrained_info(study))
        if training.weights == "lora":
            model = adapters.attach_lora(model, training.lora, run.seed)
        for step in record.checkpoints[len(record.weights) :]:
            progress.report(len(record.weights) - 1, len(record.checkpoints) - 1)
            progress.stop_if_preempted()
            folder = imported_folder(study.protocol, study.home, run, step)
            if folder.hash != study.pinned.imported[str(run)][step]:
                raise UserError(
                    f"The checkpoint in {folder.path} has changed since the freeze. Restore it, or move the "
                    "new ones to another folder and amend the arm's `checkpoints`."
                )
            destination = attempt.checkpoint_path(step)
            shutil.rmtree(destination, ignore_errors=True)
            weights = _store_checkpoint(folder, model, training, destination)
            record.weights[step] = adapters.effect_hash(weights)
            record.finished = utc_now() if step == record.checkpoints[-1] else None
            attempt.save()


def _new_attempt(study: Study, run: RunId) -> RunAttempt:
    record = RunRecord(
        arm=run.arm,
        seed=run.seed,
        key=run_key(study.pinned, run),
        checkpoints=list(study.protocol.checkpoints),
        weights={0: BASE_WEIGHTS_HASH},
        start={},
        segments=[],
        version_id=record_first_result(study.path, "training"),
    )
    attempt = RunAttempt(next_numbered_folder(layout.run_folder(study.path, run)), record)
    attempt.save()
    return attempt


def _store_checkpoint(
    folder: CheckpointFolder, model: adapters.TrainableModel, training: TrainingSettings, destination: Path
) -> Weights:
    """Store a checkpoint as the study's own training would have, and return its weights."""
    expected = adapters.weights_of(model)
    weights = adapters.read_weights(folder.path) or {}
    if folder.is_adapter:
        assert training.lora.alpha is not None
        rescale = folder.scale * training.lora.rank / training.lora.alpha
        own_names = {name_in_block(name): name for name in expected}
        weights = {
            own_names.get(name_in_block(name), name): tensor.float() * (rescale if ".lora_B" in name else 1)
            for name, tensor in weights.items()
        }
    shapes = {(name, tensor.shape) for name, tensor in weights.items()}
    if different := shapes ^ {(name, tensor.shape) for name, tensor in expected.items()}:
        raise UserError(
            f"{folder.path} and the base model differ in the name or the shape of {min(different)[0]}. Set "
            "model.name to the model that the training started from, with the same vocabulary."
        )
    if folder.is_adapter:
        adapters.save_checkpoint(model, weights, destination)
        return weights
    with atomic_path(destination) as draft:
        draft.mkdir()
        shutil.copyfile(folder.config_file, draft / folder.config_file.name)
        for file in folder.weight_files:
            (draft / file.name).symlink_to(file)
    return weights
