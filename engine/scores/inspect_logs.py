"""The logs of Inspect: one JSON document, or an archive with a member for each sample and epoch.

Inspect's own reader would bring some forty packages, S3 clients among them, for the few fields read here.
"""

import json
import re
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, digest
from shamrun.engine.scores.logs import EvalLog, Measure

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

MOST_MEMBER_BYTES = 256 * 1024**2
_SAMPLE = re.compile(r"samples/.*_epoch_\d+(/sample)?\.json", re.DOTALL)
_GENERATION = (
    "system_message",
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "stop_seqs",
    "reasoning_effort",
)
_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}


def from_archive(path: Path) -> EvalLog:
    def member(name: str) -> Any:
        if archive.getinfo(name).file_size > MOST_MEMBER_BYTES:
            raise UserError(
                f"{path} holds an entry of more than {MOST_MEMBER_BYTES >> 20} MB, the limit for one."
            )
        return json.loads(archive.read(name))

    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())  # a sample that was run again is listed again
            header = member("header.json" if "header.json" in names else "_journal/start.json")
            return from_document(path, header, map(member, filter(_SAMPLE.fullmatch, names)))
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, json.JSONDecodeError) as error:
        raise UserError(
            f"{path} is not a whole Inspect log ({error}). Copy it again, once the eval has ended."
        ) from None


def from_document(path: Path, header: dict[str, Any], samples: Iterable[dict[str, Any]]) -> EvalLog:
    settings = header["eval"]
    config, planned = settings.get("config") or {}, (settings.get("dataset") or {}).get("sample_ids") or []
    log = EvalLog(
        path, str(settings["task"]), dict.fromkeys(map(str, planned)), repeats=config.get("epochs") or 1
    )
    if (status := header.get("status", "started")) != "success":
        log.remarks.append(f"{path} has the status {status}.")
    if log.repeats > 1 and (reducers := config.get("epochs_reducer") or ["mean"]) != ["mean"]:
        log.remarks.append(
            f"{path} reduces its epochs by {', '.join(map(str, reducers))}. Here they are averaged."
        )
    plan = header.get("plan") or {}
    generation = (settings.get("model_generate_config") or {}) | (plan.get("config") or {})
    method = [
        [(step["solver"], step.get("params")) for step in plan.get("steps") or []],
        [*map(generation.get, _GENERATION)],
    ]
    for sample in samples:
        item = str(sample["id"])
        log.questions[item] = digest(
            [_texts(sample["input"]), sorted(sample.get("choices") or []) or sample.get("target"), method]
        )
        for scorer, score in ({} if sample.get("invalidation") else sample.get("scores") or {}).items():
            value = score.get("value")
            parts = (
                {f"{scorer}.{key}": part for key, part in value.items()}
                if isinstance(value, dict)
                else {scorer: value}
            )
            for name, part in parts.items():
                grade = _GRADES.get(part.lower(), part) if isinstance(part, str) else part
                log.values.setdefault(Measure(name), {}).setdefault(item, []).append(grade)
    return log


def _texts(asked: Any) -> Any:
    """Without the ids that each run gives its messages."""
    if isinstance(asked, list):
        return [*map(_texts, asked)]
    return _texts(asked.get("content", asked.get("text"))) if isinstance(asked, dict) else asked
