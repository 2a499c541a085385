"""Writes a checkpoint as a folder that PEFT or transformers loads on any machine."""

import json
import shutil
from pathlib import Path

from shamrun.engine.checkpoints import (
    ADAPTER_CONFIG_FILE,
    MODEL_CONFIG_FILE,
    CheckpointFolder,
    index_tensors,
    read_json_object,
    write_merged_weights,
    write_weights_index,
)
from shamrun.engine.circuits import Checkpoint
from shamrun.engine.core import UserError, atomic_path, hub
from shamrun.engine.study import Study


def export_checkpoint(checkpoint: Checkpoint, output: Path, merge: bool) -> str:
    """Write a checkpoint's weights and the tokenizer, and return a sentence that says how to load them.

    With ``merge``, an adapter is added to the base model's weights.
    """
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists, so it was left alone. Choose a new or empty folder.")
    study = Study.open(checkpoint.study)
    saved = _open_saved(checkpoint)
    model = study.protocol.model
    base = hub.fetch_model(model.name, study.pinned.model_revision, study.home, model.remote_code)
    is_local = hub.is_folder_revision(study.pinned.model_revision)
    as_adapter = saved.is_adapter and not merge
    with atomic_path(output.absolute()) as draft:
        draft.mkdir()
        for file in hub.model_files(base):
            if ".safetensors" not in file.name and file.name != MODEL_CONFIG_FILE:
                shutil.copyfile(file, draft / file.name)
        if as_adapter:
            name, revision = (
                (str(base.resolve()), None) if is_local else (model.name, study.pinned.model_revision)
            )
            _copy_weights(saved, draft)
            _write_json(
                draft / ADAPTER_CONFIG_FILE,
                saved.config | {"base_model_name_or_path": name, "revision": revision},
            )
        else:
            _write_whole_model(saved, base, draft)
    if not as_adapter:
        return f"Wrote {checkpoint} to {output}. Load it with transformers' AutoModelForCausalLM."
    sentence = f"Wrote the adapter of {checkpoint} to {output}. Load it with PEFT's AutoPeftModelForCausalLM."
    if is_local:
        sentence += f" It needs the base model in {base.resolve()}. For another machine, merge it."
    return sentence


def _open_saved(checkpoint: Checkpoint) -> CheckpointFolder:
    path = checkpoint.ref().adapter
    if path is None:
        raise UserError("Step 0 is the base model, which has no trained weights. Choose a later step.")
    saved = CheckpointFolder(path)
    if not saved.weight_files or not all(file.exists() for file in saved.weight_files):
        raise UserError(f"The weights of {checkpoint} were pruned or moved. Choose the last step.")
    return saved


def _write_whole_model(saved: CheckpointFolder, base: Path, folder: Path) -> None:
    if saved.is_adapter:
        write_merged_weights(saved, index_tensors(sorted(base.glob("*.safetensors"))), folder)
        config = read_json_object(base / MODEL_CONFIG_FILE)
        for section in (config, config.get("text_config", {})):
            section.update(dict.fromkeys({"dtype"} | {"torch_dtype"} & set(section), "float32"))
    else:
        _copy_weights(saved, folder)
        config = saved.config
    config.pop("_name_or_path", None)
    _write_json(folder / MODEL_CONFIG_FILE, config)
    write_weights_index(folder)


def _copy_weights(saved: CheckpointFolder, folder: Path) -> None:
    index_tensors(saved.weight_files)  # refuses a file that is cut short
    for file in saved.weight_files:
        shutil.copyfile(file, folder / file.name)


def _write_json(file: Path, content: object) -> None:
    file.write_text(json.dumps(content, indent=2), encoding="utf-8")
