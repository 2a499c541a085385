"""Stores and loads the results of instruments, one file per result: ``circuits/KEY.json``."""

import base64
import io
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from shamrun.engine.core import Digest, Progress, file_stamp, state_folder, write_text
from shamrun.engine.study import Study, layout


def _encode_array(array: np.ndarray) -> str:
    buffer = io.BytesIO()
    np.save(buffer, array.astype(np.float32))
    return base64.b64encode(buffer.getvalue()).decode()


def _decode_array(value: Any) -> np.ndarray:
    if isinstance(value, str):
        value = np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
    return np.asarray(value, dtype=float)


Array = Annotated[np.ndarray, BeforeValidator(_decode_array), PlainSerializer(_encode_array)]
"""A numpy array as a field of a result. It is stored as float32, in base64."""


class StoredResult(BaseModel):
    """The base class of results. They are compared by identity, so that summaries of them can be cached."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)
    is_preview: ClassVar[bool] = False
    """Whether it is only an estimate, which the final result replaces."""

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


class AnalysisJob(NamedTuple):
    """What an instrument that loads its own model works with during one job."""

    progress: Progress
    scratch: Path
    """The folder for finished pieces, which a job that is run again can skip."""


StoredResultT = TypeVar("StoredResultT", bound=StoredResult)


def load_result(study: Path | None, key: Digest, result_type: type[StoredResultT]) -> StoredResultT | None:
    """The result with this key, or ``None``. A damaged result counts as missing."""
    for folder in result_folders(study):
        with suppress(OSError, ValueError, EOFError):
            file = folder / layout.circuit_result_name(key, result_type.is_preview)
            return cast(StoredResultT, _read_result(file, file_stamp(file), result_type))
    return None


def save_result(study: Path | None, key: Digest, result: StoredResult) -> None:
    """Store a result. A final result replaces its preview."""
    folder = writable_folder(study)
    write_text(folder / layout.circuit_result_name(key, result.is_preview), result.model_dump_json())
    if not result.is_preview:
        (folder / layout.circuit_result_name(key, is_preview=True)).unlink(missing_ok=True)


def scratch_folder(study: Path | None, key: Digest) -> Path:
    """The folder for the finished parts of a result that is not complete yet."""
    return writable_folder(study) / layout.circuit_scratch_name(key)


def result_folders(study: Path | None) -> list[Path]:
    """The folders in which a study's results are looked for."""
    return [layout.circuits_folder(study), _user_folder()] if study else [_user_folder()]


def writable_folder(study: Path | None) -> Path:
    """The folder for new results. Without a study that can be written, it is in the user's state folder."""
    if study:
        Study(study, ()).require_in_place()
        folder = layout.circuits_folder(study)
        if os.access(folder if folder.exists() else study, os.W_OK):
            return folder
    _user_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return _user_folder()


def _user_folder() -> Path:
    return state_folder() / "circuits"


@lru_cache(maxsize=1024)
def _read_result(file: Path, _stamp: tuple[int, ...], result_type: type[BaseModel]) -> BaseModel:
    """Read a result. The file's stamp is only part of the cache's key, so a changed file is read again."""
    return result_type.model_validate_json(file.read_bytes())
