"""The sections that say where a report's results came from, and how to reproduce them."""

import hashlib
import shlex
import stat
from collections.abc import Iterator
from importlib.metadata import version as installed_version
from itertools import groupby
from pathlib import Path

from shamrun.engine.core import file_hash, mode_for_copy, resolve_path, utc_now
from shamrun.engine.protocol import entry_file_name
from shamrun.engine.report.blocks import Block, Bullets, Code, Table
from shamrun.engine.study import (
    Inventory,
    ScoresFile,
    Study,
    VerdictSource,
    shared_invariants,
    take_inventory,
)
from shamrun.engine.views import Sentence, VerdictSummary

_TIME_FORMAT = "%Y-%m-%d %H:%M UTC"
_INVARIANTS_LISTED_FIRST = ("device", "driver", "dtype")


def protocol_section(source: VerdictSource, verdict_summary: VerdictSummary) -> Iterator[Block]:
    """The amendments and, for a study, its versions, its frozen protocol and its frozen code."""
    for are_changes, sentences in groupby(verdict_summary.protocol, _is_change):
        if are_changes:
            yield Bullets([sentence.text.strip() for sentence in sentences])
        else:
            yield from sentences
    if isinstance(source, Study):
        if len(source.versions) <= 1:
            yield Sentence("It has not been amended.")
        rows = [
            (str(version.number), f"{version.time:{_TIME_FORMAT}}", version.hash)
            for version in source.versions
        ]
        yield Table(("Version", "Time", "SHA-256"), rows)
        yield Code(source.frozen_text())
        for name in source.protocol.sources:
            yield from _frozen_code_blocks(source, name)


def _is_change(sentence: Sentence) -> bool:
    """Whether a sentence is one of the changes of an amendment, which are indented."""
    return sentence.text.startswith(" ")


def _frozen_code_blocks(study: Study, source: str) -> Iterator[Block]:
    """The frozen code of one file or installed module of functions.

    The file is printed only if every user of the machine may read it. The modules that it imports may hold
    secrets, so they are only listed, with their hashes.
    """
    texts = dict(study.sources(source)) if source in study.pinned.code else {}
    if texts and mode_for_copy(resolve_path(study.home, source), study.path / "report") & stat.S_IROTH:
        entry = entry_file_name(texts, source)
        yield Sentence(f"The frozen source of {entry}:")
        yield Code(texts.pop(entry))
    for module in study.modules(source).read():
        path = Path(module.path)
        texts[path.name if path.is_absolute() else module.path] = module.text
    if texts:
        yield Table(
            (f"Frozen with {source}, and not printed", "SHA-256"),
            [(name, hashlib.sha256(text.encode()).hexdigest()) for name, text in sorted(texts.items())],
        )


def provenance_section(source: VerdictSource, verdict_summary: VerdictSummary) -> Iterator[Block]:
    """The dates, the model, the datasets and the invariants behind the results."""
    yield from verdict_summary.invariants
    rows = {"This report": f"{utc_now():{_TIME_FORMAT}}, by shamrun {installed_version('shamrun')}"}
    if isinstance(source, ScoresFile):
        rows["Scores file"] = source.path.name
        rows["Its SHA-256"] = file_hash(source.path)
        rows["Dates, device and driver"] = "unknown"
    else:
        rows |= _study_rows(source)
    yield Table(("What", "Value"), list(rows.items()))


def _study_rows(study: Study) -> dict[str, str]:
    inventory = take_inventory(study.path, study.pinned)
    times = [
        segment.started for attempt in inventory.attempts.values() for segment in attempt.record.segments
    ]
    times += [
        result.record.finished for result in (*inventory.baselines.values(), *inventory.results.values())
    ]
    rows = {}
    if times:
        rows["Runs and evals"] = f"{min(times):{_TIME_FORMAT}} to {max(times):{_TIME_FORMAT}}"
    rows["Model"] = f"{study.protocol.model.name} at {study.pinned.model_revision}"
    rows |= {f"Dataset {name}": commit for name, commit in study.pinned.datasets.items()}
    return rows | _invariant_rows(inventory)


def _invariant_rows(inventory: Inventory) -> dict[str, str]:
    """One row per invariant, or several if the runs and the evals of the outcomes differ in it."""
    groups = shared_invariants(inventory)
    names = [name for invariants in groups.values() for name in invariants]
    rows = {}
    for name in dict.fromkeys([*_INVARIANTS_LISTED_FIRST, *names]):
        values = {group: invariants[name] for group, invariants in groups.items() if name in invariants}
        if len(set(values.values())) == 1:
            rows[name] = next(iter(values.values()))
        else:
            rows |= {f"{name}, in {group}": value for group, value in values.items()}
    return rows


def reproduction_section(source: VerdictSource) -> Iterator[Block]:
    """The commands that write the report again and, for a study, that replicate it."""
    name = source.path.resolve().name
    argument = shlex.quote(f"./{name}" if name.startswith("-") else name)
    if isinstance(source, ScoresFile):
        yield Sentence("With the scores file, this writes the report again:")
        yield Code(" ".join(["shamrun report", argument, *map(shlex.quote, source.flags), "-o report.html"]))
        return
    yield Sentence("With the study's folder, this writes the report again:")
    yield Code(f"shamrun report {argument} -o report.html")
    yield Sentence(
        "This trains and evaluates from the start. The new protocol's hash equals the last one above only if "
        "the settings, the model and the items are the same. Another device rounds differently, so its "
        "scores will differ a little."
    )
    yield Code(f"shamrun init replication --from {argument}\nshamrun run replication")
