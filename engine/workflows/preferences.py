"""What the workbench remembers for one user: the theme, and the studies opened last."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from shamrun.engine.core import UserError, state_folder, write_text
from shamrun.engine.study import PROTOCOL_FILE, ScoresFile, Source, open_source

_MOST_RECENT = 20


class Preferences(BaseModel):
    light: bool = False
    recent: list[bytes] = []
    """Paths, which need not be UTF-8."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


@dataclass(frozen=True)
class Known:
    path: Path
    state: str


def read_preferences() -> Preferences:
    with suppress(OSError, ValidationError):
        return Preferences.model_validate_json(_file().read_bytes())
    return Preferences()


def remember(study: Path | None = None, light: bool | None = None) -> None:
    with suppress(OSError):  # not worth a word on a full disk
        _file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(_file().with_suffix(".lock")):
            kept = read_preferences()
            kept.light = kept.light if light is None else light
            if study:
                kept.recent = list(dict.fromkeys([bytes(study), *kept.recent]))[:_MOST_RECENT]
            write_text(_file(), kept.model_dump_json())


def known_studies() -> list[Known]:
    """Those opened lately that are still there, then those in the current folder."""
    paths = [Path(os.fsdecode(name)) for name in read_preferences().recent]
    with suppress(OSError):
        near = [*Path().glob(PROTOCOL_FILE), *sorted(Path().glob(f"*/{PROTOCOL_FILE}"))]
        paths += [file.parent.resolve() for file in near]
    found = []
    for path in dict.fromkeys(paths):
        with suppress(UserError, OSError):
            found.append(Known(path, _state(open_source(path))))
    return found


def _state(source: Source) -> str:
    if isinstance(source, ScoresFile):
        return "scores file"
    return f"frozen {source.versions[0].time:%Y-%m-%d}" if source.versions else "not frozen"


def _file() -> Path:
    return state_folder() / "workbench.json"
