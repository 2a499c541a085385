"""Makes a new study: from the template, a protocol, another study, or a demo."""

import shutil
from contextlib import suppress
from pathlib import Path

from shamrun.engine.core import UserError, atomic_path, join_names, mode_for_copy, resolve_path, write_text
from shamrun.engine.protocol import bundled, bundled_names, entry_in, file_of, read_sources, starting_text
from shamrun.engine.study import Study

DEMOS = ("binding", "mirage")


def create_study(path: Path, source: str | None = None) -> Study:
    """From another study it takes the frozen text and code, which are what its results came from.

    The files that a protocol names by a relative path come along, since such a path starts from the study.
    """
    other = (
        Study.open(Path(source))
        if source and Path(source).is_dir() and source not in bundled_names()
        else None
    )
    if other:
        study = Study.create(path, other.frozen_text() if other.versions else other.draft().text)
    else:
        study = Study.create(path, starting_text(source))
    if source and (other or Path(source).is_file()):
        with suppress(UserError):  # a protocol with gaps, or a file that `check` will name
            _bring_files(study, other.path if other else Path(source).parent, other)
    return study


def _bring_files(study: Study, folder: Path, other: Study | None) -> None:
    protocol = study.draft().protocol
    tasks = [protocol.training.task, *protocol.tasks.values()]
    for name in [
        *(task.file for task in tasks),
        protocol.circuits.patch.pairs if protocol.circuits.patch else None,
    ]:
        if name and (copy := _new_place(study, name)) and (folder / name).exists():
            with atomic_path(copy) as draft:
                mode = mode_for_copy(folder / name, copy)
                if (folder / name).is_dir():
                    shutil.copytree(folder / name, draft)
                    draft.chmod(draft.stat().st_mode & (mode | mode >> 2))
                else:
                    draft.touch(mode)
                    shutil.copyfile(folder / name, draft)
    for file in {*protocol.training.files, *filter(None, (file_of(task.grader or "") for task in tasks))}:
        sources = other.sources(file) if other and other.versions else read_sources(folder / file)
        root = Path(file, *[".."] * len(Path(entry_in(sources, file)).parts))
        texts = {root / name: text for name, text in sources.items()}
        if other and other.versions:
            texts |= {Path(module.path): module.text for module in other.modules(file).read()}
        for place, text in texts.items():
            if copy := _new_place(study, place):
                write_text(copy, text, mode_for_copy((folder / place).resolve(), copy))


def _new_place(study: Study, name: str | Path) -> Path | None:
    place = resolve_path(study.path, name).resolve()
    return place if place.is_relative_to(study.path.resolve()) and not place.exists() else None


def create_demo(name: str, path: Path | None = None) -> Study:
    if name not in DEMOS:
        other = f" {name} takes a GPU for hours: shamrun init STUDY --from {name}" * (name in bundled_names())
        raise UserError(f"There is no demo {name}. Choose {join_names(DEMOS, 9, 'or')}.{other}")
    return Study.open_or_create(path or Path(f"{name}-demo"), bundled(name))
