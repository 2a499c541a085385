"""Turns a pattern such as ``old/seed{seed}/checkpoint-{step}`` into folders, and a folder into a pattern."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from shamrun.engine.core import UserError, join_names, resolve_path

_STEP_FOLDER = re.compile(r"(checkpoint[-_]?|global_step_?|step[-_]?)(0|[1-9]\d*)(\D*)")
_SEED_NUMBERS = (re.compile(r"(?i)seed[-_=]?(0|[1-9]\d*)"), re.compile(r"(?<!\d)(0|[1-9]\d{0,8})(?=\D*$)"))
"""Where a run's path has its seed: after that word, or else as its last number."""
_MAX_DEPTH = 5
_MAX_FOLDERS = 50_000


class FoundRuns(NamedTuple):
    """The checkpoints that one pattern matches."""

    pattern: str
    steps_by_seed: dict[int, set[int]]


def folder_of(study: Path, pattern: str, seed: int, step: int) -> Path:
    """The folder of one checkpoint. A relative pattern starts from the study's folder."""
    return resolve_path(study, pattern.replace("{seed}", str(seed)).replace("{step}", str(step)))


def explain_missing_folder(study: Path, pattern: str, seed: int, step: int) -> str:
    """Say which seeds or steps a pattern does match, since one of its folders does not exist."""
    missing = f"There is no folder {os.path.normpath(folder_of(study, pattern, seed, step))}."
    found = _match(study, pattern)
    if not found:
        return f"{missing} Nothing matches this pattern. A relative path starts from the study's folder."
    if seed not in found and "{seed}" in pattern:
        return f"{missing} There are the seeds {join_names(sorted(found), 20)}. List only those in `seeds`."
    steps = join_names(sorted(found.get(seed, found.get(0, ()))), 30)
    return (
        f"{missing} Seed {seed} has the steps {steps}. In design.checkpoints, list 0 and only steps that "
        "every seed has, and set training.steps to the last."
    )


def find_runs(folder: Path) -> list[FoundRuns]:
    """The patterns of the checkpoints under a folder. The one with most seeds and steps comes first."""
    found: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    root = folder.resolve()
    for path, (prefix, step, suffix) in _step_folders(root):
        run = str(path.parent.relative_to(root))
        seed = 0
        if match := next(filter(None, (number.search(run) for number in _SEED_NUMBERS)), None):
            seed = int(match[1])
            run = re.sub(
                rf"(?i)(seed[-_=]?){seed}(?!\d)",
                r"\1{seed}",
                f"{run[: match.start(1)]}{{seed}}{run[match.end(1) :]}",
            )
        found[str(root / run / f"{prefix}{{step}}{suffix}")][seed].add(int(step))
    runs = [FoundRuns(pattern, dict(sorted(steps.items()))) for pattern, steps in sorted(found.items())]
    return sorted(
        runs, key=lambda each: (-len(each.steps_by_seed), -sum(map(len, each.steps_by_seed.values())))
    )


def _step_folders(root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Each folder under ``root`` that is named after a step, with the parts of that name."""
    for count, (parent, names, _) in enumerate(os.walk(root, followlinks=True)):
        if count > _MAX_FOLDERS:
            raise UserError(f"{root} has over {_MAX_FOLDERS:,} folders. Name the one that holds the runs.")
        for name in list(names):
            match = _STEP_FOLDER.fullmatch(name)
            if match and int(match[2]):
                yield Path(parent, name), match.groups()
            if match or name.startswith(".") or len(Path(parent).relative_to(root).parts) >= _MAX_DEPTH:
                names.remove(name)


def _match(study: Path, pattern: str) -> dict[int, set[int]]:
    """The steps of each seed for which a pattern's folder exists. Without ``{seed}``, the seed is 0."""
    full = os.path.abspath(resolve_path(study, pattern))  # noqa: PTH100
    pieces = re.split(r"\{(seed|step)\}", full)
    literals, fields = pieces[::2], pieces[1::2]
    found: dict[int, set[int]] = defaultdict(set)
    for path in Path("/").glob("*".join(re.sub(r"([*?[])", r"[\1]", each) for each in literals).lstrip("/")):
        if match := re.fullmatch(r"(\d+)".join(map(re.escape, literals)), str(path)):
            numbers = dict(zip(fields, map(int, match.groups()), strict=True))
            found[numbers.get("seed", 0)].add(numbers.get("step", 0))
    return found
