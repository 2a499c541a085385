"""Reads the logs of Inspect: one JSON document, or an archive with a member for each sample and epoch.

Inspect's own reader would install some forty packages, S3 clients among them, for the few fields read here.
"""

import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, digest
from shamrun.engine.scores.logs import EvalLog, Measure

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

MAX_MEMBER_BYTES = 256 * 1024**2
_SAMPLE_MEMBER = re.compile(r"samples/.*_epoch_\d+(/sample)?\.json", re.DOTALL)
_GENERATION_SETTINGS = (
    "system_message",
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "stop_seqs",
    "reasoning_effort",
)
_NAMED_SCORES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
"""The scores that Inspect writes as text. C is correct, P partly correct, I incorrect, and N no answer."""


def from_archive(path: Path) -> EvalLog:
    """Read a log in Inspect's ``.eval`` format, which is a zip archive."""

    def read_member(name: str) -> Any:
        if archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
            raise UserError(
                f"{path} holds an entry of more than {MAX_MEMBER_BYTES >> 20} MB, the limit for one entry."
            )
        return json.loads(archive.read(name))

    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())  # a sample that was run again is listed again
            header = read_member("header.json" if "header.json" in names else "_journal/start.json")
            samples = (read_member(name) for name in names if _SAMPLE_MEMBER.fullmatch(name))
            return from_document(path, header, samples)
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, json.JSONDecodeError) as error:
        raise UserError(
            f"{path} is not a complete Inspect log ({error}). Copy it again, once the eval has ended."
        ) from None


def from_document(path: Path, header: dict[str, Any], samples: Iterable[dict[str, Any]]) -> EvalLog:
    """Read a log from its parsed header and samples."""
    settings = header["eval"]
    config = settings.get("config") or {}
    planned_ids = (settings.get("dataset") or {}).get("sample_ids") or []
    log = EvalLog(
        path=path,
        task=str(settings["task"]),
        questions=dict.fromkeys(map(str, planned_ids)),
        repeats=config.get("epochs") or 1,
    )
    status = header.get("status", "started")
    if status != "success":
        log.warnings.append(f"{path} has the status {status}.")
    reducers = config.get("epochs_reducer") or ["mean"]
    if log.repeats > 1 and reducers != ["mean"]:
        log.warnings.append(
            f"{path} reduces its epochs by {', '.join(map(str, reducers))}. shamrun averages them."
        )
    method = _solvers_and_settings(header)
    for sample in samples:
        item = str(sample["id"])
        prompt = _message_texts(sample["input"])
        choices_or_target = sorted(sample.get("choices") or []) or sample.get("target")
        log.questions[item] = digest([prompt, choices_or_target, method])
        for metric, value in _sample_scores(sample):
            score = _NAMED_SCORES.get(value.lower(), value) if isinstance(value, str) else value
            log.values.setdefault(Measure(metric), {}).setdefault(item, []).append(score)
    return log


def _solvers_and_settings(header: dict[str, Any]) -> list[Any]:
    """The solvers and generation settings of an eval. They count as part of every question."""
    plan = header.get("plan") or {}
    generation = (header["eval"].get("model_generate_config") or {}) | (plan.get("config") or {})
    solvers = [(step["solver"], step.get("params")) for step in plan.get("steps") or []]
    return [solvers, [generation.get(name) for name in _GENERATION_SETTINGS]]


def _sample_scores(sample: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each of a sample's scores. A sample that was invalidated has none."""
    if sample.get("invalidation"):
        return
    for scorer, score in (sample.get("scores") or {}).items():
        value = score.get("value")
        if isinstance(value, dict):
            for key, part in value.items():
                yield f"{scorer}.{key}", part
        else:
            yield scorer, value


def _message_texts(content: Any) -> Any:
    """The texts of a sample's input, without the ids that each run gives its messages."""
    if isinstance(content, list):
        return [_message_texts(part) for part in content]
    if isinstance(content, dict):
        return _message_texts(content.get("content", content.get("text")))
    return content
