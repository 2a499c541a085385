"""Pins and fetches models and datasets, from a local folder or from the Hugging Face Hub.

To pin one is to record its exact version: its commit on the Hub, or the hash of its folder.
"""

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

_FOLDER_HASH_PREFIX = "sha256:"
"""Starts the pinned revision of a model that is in a local folder. That of a Hub model is a commit."""
_MODEL_FILE_PATTERNS = (
    "*config.json",
    "*.safetensors",
    "*.safetensors.index.json",
    "tokenizer*",
    "*token*.json",
    "tekken.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "*.tiktoken",
    "*.jinja",
)


def silence_telemetry() -> None:
    """Turn off the Hub client's telemetry, through which TRL would report every trainer that it builds."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable is read once, perhaps before now


def pin_model(name: str, revision: str | None, study: Path, pinned: str | None) -> str:
    """Return a model's commit, or its folder's hash. If ``pinned`` is already a commit, it is returned."""
    if pinned and not is_folder_revision(pinned):
        return pinned
    folder = resolve_path(study, name)
    if pinned or folder.is_dir() or name.startswith((".", "/", "~")):
        return _folder_hash(folder)
    from huggingface_hub import hf_hub_download

    with _explain_hub_errors(name):
        # The client resolves the revision, from its cache when offline, and names the folder by the commit.
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name


def read_model_config(name: str, pinned: str, study: Path) -> dict[str, Any]:
    """Read the pinned model's config.json, without fetching its weights."""
    from huggingface_hub import hf_hub_download

    if is_folder_revision(pinned):
        path = resolve_path(study, name) / "config.json"
    else:
        with _explain_hub_errors(name):
            path = Path(hf_hub_download(name, "config.json", revision=pinned))
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a model's config: {error}") from None


def fetch_model(name: str, pinned: str, study: Path, with_code: bool = False) -> Path:
    """Return a folder that holds exactly the pinned model, downloading it if necessary.

    ``with_code`` also downloads the model's Python files.
    """
    if is_folder_revision(pinned):
        folder = resolve_path(study, name)
        if _folder_hash(folder) != pinned:
            raise UserError(
                f"The model in {folder} has changed since the freeze. Restore it, or run with --amend."
            )
        return folder
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class TransientProgressBar(tqdm):
        """A progress bar that is shown only on a terminal, and disappears when it is done."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"leave": False, "disable": not sys.stderr.isatty()})

    patterns = list(_MODEL_FILE_PATTERNS)
    if with_code:
        patterns.append("*.py")
    with _explain_hub_errors(name):
        snapshot_folder = snapshot_download(
            name,
            revision=pinned,
            allow_patterns=patterns,
            ignore_patterns="*/*",
            tqdm_class=TransientProgressBar,
        )
    if sys.stderr.isatty():  # the client leaves its bars open, and they would garble what is printed next
        gc.collect()
        sys.stderr.write("\r")
    return Path(snapshot_folder)


def pin_dataset(name: str, revision: str | None) -> str:
    """Return the commit of a Hub dataset's revision."""
    from huggingface_hub import errors, hf_hub_download

    with _explain_hub_errors(name, "dataset"):
        try:
            readme = hf_hub_download(name, "README.md", repo_type="dataset", revision=revision)
        except errors.RemoteEntryNotFoundError as error:  # it has no README, but the reply names the commit
            return str(error.response.headers["x-repo-commit"])
    return Path(readme).parent.name


def fetch_dataset(name: str, config: str | None, split: str | None, commit: str) -> Any:
    """Load a Hub dataset at a commit. Only its data files are read, and none of its code is run."""
    silence_telemetry()
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    try:
        with _explain_hub_errors(name, "dataset"):
            dataset = datasets.load_dataset(name, config, split=split, revision=commit)
    except UserError:
        raise
    except Exception as error:  # the library has an error type for each format and each network failure
        cause = " ".join(str(error).split())[:400]
        raise UserError(
            f"{name} could not be loaded: {cause} Check `config`, `split` and the network, "
            "or save the rows as a file."
        ) from None
    # When it is offline, the library loads whichever revision is in its cache.
    if not all(commit in file["filename"] for file in dataset.cache_files):
        raise UserError(
            f"The cached revision of {name} is not {commit[:12]}. Connect to the Hub once to download it."
        )
    return dataset


def _folder_hash(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise UserError(f"There is no model in {folder}: it has no config.json. Fix the path.")
    return _FOLDER_HASH_PREFIX + digest({path.name: file_hash(path) for path in model_files(folder)})


def model_file_stamps(folder: Path) -> dict[str, tuple[int, ...]]:
    """The ``file_stamp`` of each of a model's files, which changes when the file is written or replaced."""
    return {path.name: file_stamp(path) for path in model_files(folder)}


def is_folder_revision(pinned: str) -> bool:
    """Whether a pinned revision is that of a model in a local folder, and not a commit on the Hub."""
    return pinned.startswith(_FOLDER_HASH_PREFIX)


def model_files(folder: Path) -> set[Path]:
    """The files of a model's folder that belong to the model: weights, configs, tokenizer and code."""
    patterns = (*_MODEL_FILE_PATTERNS, "*.py")
    return {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}


@contextmanager
def _explain_hub_errors(name: str, kind: str = "model") -> Iterator[None]:
    """Turn the Hub client's errors into ``UserError``. ``kind`` is "model" or "dataset"."""
    from huggingface_hub import errors

    silence_telemetry()
    try:
        yield
    except errors.GatedRepoError:
        raise UserError(f"{name} is gated. Accept its terms on the Hub, then run `hf auth login`.") from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{name} has no such revision. Fix or remove its `revision`.") from None
    except errors.LocalEntryNotFoundError:
        raise UserError(
            f"{name} is not in the local cache, and could not be downloaded from the Hugging Face Hub. "
            f"Check the name, the revision and the network, or use a copy of the {kind} on disk."
        ) from None
    except (errors.HfHubHTTPError, errors.HFValidationError):
        expected = "a folder, or a model" if kind == "model" else f"a {kind}"
        raise UserError(
            f"{name} is not {expected} that you can access on the Hugging Face Hub. Check the name; for a "
            f"private {kind}, run `hf auth login`."
        ) from None
