"""Makes a new study: from the template, a protocol, another study, or a demo."""

import shutil
from contextlib import suppress
from pathlib import Path

from shamrun import engine
from shamrun.engine.core import UserError, atomic_path, join_names, mode_for_copy, resolve_path, write_text
from shamrun.engine.protocol import (
    bundled_protocol_names,
    entry_file_name,
    function_file,
    initial_protocol_text,
    read_bundled_protocol,
    read_source_files,
)
from shamrun.engine.study import PROTOCOL_FILE, Study, layout

DEMOS = ("binding", "mirage")


def create_study(path: Path, source: str | None = None) -> Study:
    """Create a study from the template, or from ``source``: a bundled protocol, a file or a folder.

    The folder is a study, or holds checkpoints to audit. From a frozen study it takes the frozen protocol and
    code, which are what that study's results came from.
    Files that the protocol names by a relative path are copied, since such a path starts from the study.
    """
    folder = (
        Path(source) if source and Path(source).is_dir() and source not in bundled_protocol_names() else None
    )
    if folder and not ((folder / PROTOCOL_FILE).exists() or layout.frozen_folder(folder).exists()):
        study = Study.create(path, engine.protocol.draft_audit_protocol(folder))
    elif folder:
        original = Study.open(folder)
        study = Study.create(path, original.frozen_text() if original.versions else original.draft().text)
        _copy_named_files(study, original.path, original if original.versions else None)
        engine.study.record_parent(path, original)
    else:
        study = Study.create(path, initial_protocol_text(source))
        if source and Path(source).is_file():
            _copy_named_files(study, Path(source).parent, None)
    return study


def create_audit(checkpoints: Path) -> Study:
    """Create a study of a folder of checkpoints, as ``NAME-audit`` in the current folder."""
    if not checkpoints.is_dir():
        raise UserError(f"There is no folder {checkpoints}.")
    return create_study(Path(f"{checkpoints.resolve().name}-audit"), str(checkpoints.resolve()))


def create_demo(name: str, path: Path | None = None) -> Study:
    """Create the study of a demo, or open it if it exists. Its default folder is ``NAME-demo``."""
    if name not in DEMOS:
        message = f"There is no demo {name}. Choose {join_names(DEMOS, 9, 'or')}."
        if name in bundled_protocol_names():
            message += f" {name} takes hours on a GPU. To create it: shamrun init STUDY --from {name}"
        raise UserError(message)
    return Study.open_or_create(path or Path(f"{name}-demo"), read_bundled_protocol(name))


def _copy_named_files(study: Study, source_folder: Path, frozen_study: Study | None) -> None:
    """Copy the data and code that the protocol names. Code comes from ``frozen_study``, if given."""
    with suppress(UserError):  # an incomplete protocol, or a bad file that `check` will report
        protocol = study.draft().protocol
        trainings = [protocol.training_of(arm) for arm in protocol.rewards]
        tasks = [*(training.task for training in trainings), *protocol.tasks.values()]
        data_files = [task.file for task in tasks]
        if protocol.circuits.patch:
            data_files.append(protocol.circuits.patch.pairs)
        for name in filter(None, data_files):
            _copy_data(study, source_folder, name)
        grader_files = filter(None, (function_file(task.grader or "") for task in tasks))
        for file in {*(file for training in trainings for file in training.files), *grader_files}:
            _copy_code(study, source_folder, file, frozen_study)


def _copy_data(study: Study, source_folder: Path, name: str) -> None:
    """Copy a data file or folder into the study, without making it readable by more users."""
    source = source_folder / name
    destination = _free_destination(study, name)
    if not destination or not source.exists():
        return
    with atomic_path(destination) as partial:
        mode = mode_for_copy(source, destination)
        if source.is_dir():
            shutil.copytree(source, partial)
            folder_mode = mode | mode >> 2  # whoever may read a folder may also enter it
            partial.chmod(partial.stat().st_mode & folder_mode)
        else:
            partial.touch(mode)
            shutil.copyfile(source, partial)


def _copy_code(study: Study, source_folder: Path, file: str, frozen_study: Study | None) -> None:
    """Copy a Python file into the study, with the user's other files that it imports."""
    sources = frozen_study.sources(file) if frozen_study else read_source_files(source_folder / file)
    # The sources are named relative to a folder above the file, which is this many levels up.
    depth = len(Path(entry_file_name(sources, file)).parts)
    root = Path(file, "../" * depth)
    texts = {root / name: text for name, text in sources.items()}
    if frozen_study:
        texts |= {Path(module.path): module.text for module in frozen_study.modules(file).read()}
    for relative_path, text in texts.items():
        if destination := _free_destination(study, relative_path):
            write_text(
                destination, text, mode_for_copy((source_folder / relative_path).resolve(), destination)
            )


def _free_destination(study: Study, name: str | Path) -> Path | None:
    """Where to copy a file that the protocol names, or ``None`` if that is outside the study or is taken."""
    path = resolve_path(study.path, name).resolve()
    return path if path.is_relative_to(study.path.resolve()) and not path.exists() else None
