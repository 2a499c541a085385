"""Where models and datasets come from: a folder, or the Hugging Face Hub at a pinned commit."""

import gc
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shamrun.engine.core.errors import UserError
from shamrun.engine.core.files import resolve_path
from shamrun.engine.core.hashing import digest, file_hash, file_stamp

_FOLDER = "sha256:"
_FILES = (
    *("*config.json", "*.safetensors", "*.safetensors.index.json"),
    *(
        "tokenizer*",
        "*token*.json",
        "tekken.json",
        "vocab.*",
        "merges.txt",
        "*.model",
        "*.tiktoken",
        "*.jinja",
    ),
)


def silence_telemetry() -> None:
    """TRL reports every trainer that it builds, through the Hub's client, unless told not to."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable is read once, perhaps before now


def pin(name: str, revision: str | None, study: Path, pinned: str | None) -> str:
    """The model's commit, or its folder's hash. A commit that is already pinned stays."""
    if pinned and not pinned.startswith(_FOLDER):
        return pinned
    folder = resolve_path(study, name)
    if pinned or folder.is_dir() or name.startswith((".", "/", "~")):
        return _folder_hash(folder)
    from huggingface_hub import hf_hub_download

    with _reaching(name):
        # The client resolves the revision, from its cache when offline, and files the result by commit.
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name


def read_config(name: str, pinned: str, study: Path) -> dict[str, Any]:
    """The pinned model's config.json, without its weights being fetched."""
    from huggingface_hub import hf_hub_download

    if pinned.startswith(_FOLDER):
        path = resolve_path(study, name) / "config.json"
    else:
        with _reaching(name):
            path = Path(hf_hub_download(name, "config.json", revision=pinned))
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a model's config: {error}") from None


def fetch(name: str, pinned: str, study: Path, with_code: bool = False) -> Path:
    """A folder that holds exactly the pinned model."""
    if pinned.startswith(_FOLDER):
        folder = resolve_path(study, name)
        if _folder_hash(folder) != pinned:
            raise UserError(
                f"The model in {folder} has changed since the freeze. Restore it, or run with --amend."
            )
        return folder
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Fleeting(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"leave": False, "disable": not sys.stderr.isatty()})

    with _reaching(name):
        patterns = [*_FILES, *["*.py"] * with_code]
        found = snapshot_download(
            name, revision=pinned, allow_patterns=patterns, ignore_patterns="*/*", tqdm_class=Fleeting
        )
    if sys.stderr.isatty():  # the client leaves its bars open, and they would garble what is printed next
        gc.collect()
        sys.stderr.write("\r")
    return Path(found)


def pin_dataset(name: str, revision: str | None) -> str:
    from huggingface_hub import errors, hf_hub_download

    with _reaching(name, "dataset"):
        try:
            return Path(
                hf_hub_download(name, "README.md", repo_type="dataset", revision=revision)
            ).parent.name
        except errors.RemoteEntryNotFoundError as error:
            return str(error.response.headers["x-repo-commit"])


def fetch_dataset(name: str, config: str | None, split: str | None, commit: str) -> Any:
    """No code of the dataset's is run: the library reads data files only."""
    silence_telemetry()
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    try:
        with _reaching(name, "dataset"):
            found = datasets.load_dataset(name, config, split=split, revision=commit)
    except UserError:
        raise
    except Exception as error:  # it has a kind for each format, and for each way of not reaching the Hub
        raise UserError(
            f"{name} does not load: {' '.join(str(error).split())[:400]} Check `config`, `split` and the "
            "network, or save the rows as a file."
        ) from None
    if not all(commit in file["filename"] for file in found.cache_files):  # offline, it takes any that it has
        raise UserError(
            f"The cache has another revision of {name} than {commit[:12]}. Connect to the Hub once."
        )
    return found


def _folder_hash(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise UserError(f"There is no model in {folder}: it has no config.json. Mend the path.")
    return _FOLDER + digest({path.name: file_hash(path) for path in _model_files(folder)})


def stamps(folder: Path) -> dict[str, tuple[int, ...]]:
    """Values that change whenever one of a model's files is written or replaced."""
    return {path.name: file_stamp(path) for path in _model_files(folder)}


def _model_files(folder: Path) -> set[Path]:
    return {path for pattern in (*_FILES, "*.py") for path in folder.glob(pattern) if path.is_file()}


@contextmanager
def _reaching(name: str, kind: str = "model") -> Iterator[None]:
    from huggingface_hub import errors

    silence_telemetry()
    try:
        yield
    except errors.GatedRepoError:
        raise UserError(f"{name} is gated. Accept its terms on the Hub, then run `hf auth login`.") from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{name} has no such revision. Mend or remove its `revision`.") from None
    except errors.LocalEntryNotFoundError:
        raise UserError(
            f"{name} is not in the local cache, and the Hugging Face Hub did not give it. Check the name, "
            f"the revision and the network, or use a copy of the {kind} on disk."
        ) from None
    except (errors.HfHubHTTPError, errors.HFValidationError):
        raise UserError(
            f"{name} is not {'a folder, or ' * (kind == 'model')}a {kind} that the Hugging Face Hub offers "
            f"you. Check the name; for a private {kind}, run `hf auth login`."
        ) from None
