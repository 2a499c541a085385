"""Where a report's results came from, and how to get them again."""

import hashlib
import shlex
import stat
from collections.abc import Iterator
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from shamrun.engine.core import file_hash, mode_for_copy, resolve_path, utc_now
from shamrun.engine.protocol import entry_in
from shamrun.engine.report.blocks import Block, Bullets, Code, Table
from shamrun.engine.study import ScoresFile, Source, Study, agreed, take_inventory
from shamrun.engine.views import Sentence, VerdictSummary

_TIME = "%Y-%m-%d %H:%M UTC"
_FIRST = ("device", "driver", "dtype")


def protocol(source: Source, verdict_summary: VerdictSummary) -> Iterator[Block]:
    for are_changes, group in groupby(
        verdict_summary.protocol, lambda sentence: sentence.text.startswith(" ")
    ):
        sentences = [*group]
        yield from [Bullets([sentence.text.strip() for sentence in sentences])] if are_changes else sentences
    if isinstance(source, Study):
        if not source.versions[1:]:
            yield Sentence("It has not been amended.")
        yield Table(
            ("Version", "Time", "SHA-256"),
            [(str(each.number), f"{each.time:{_TIME}}", each.hash) for each in source.versions],
        )
        yield Code(source.frozen_text())
        for name in source.protocol.sources:
            yield from _code(source, name)


def _code(study: Study, source: str) -> Iterator[Block]:
    """A file of functions, if anyone may read it. What it imports may hold keys, and is only listed."""
    texts = dict(study.sources(source)) if source in study.pinned.code else {}
    if texts and mode_for_copy(resolve_path(study.home, source), study.path / "report") & stat.S_IROTH:
        entry = entry_in(texts, source)
        yield from (Sentence(f"The frozen source of {entry}:"), Code(texts.pop(entry)))
    texts |= {
        Path(module.path).name if Path(module.path).is_absolute() else module.path: module.text
        for module in study.modules(source).read()
    }
    if texts:
        yield Table(
            (f"Frozen with {source}, and not printed", "SHA-256"),
            [(name, hashlib.sha256(text.encode()).hexdigest()) for name, text in sorted(texts.items())],
        )


def origin(source: Source, verdict_summary: VerdictSummary) -> Iterator[Block]:
    yield from verdict_summary.invariants
    rows = {"This report": f"{utc_now():{_TIME}}, by shamrun {version('shamrun')}"}
    if isinstance(source, ScoresFile):
        rows |= {"Scores file": source.path.name, "Its SHA-256": file_hash(source.path)}
        rows["Dates, device and driver"] = "unknown"
        yield Table(("What", "Value"), [*rows.items()])
        return
    inventory = take_inventory(source.path, source.pinned)
    times = [
        segment.started for attempt in inventory.attempts.values() for segment in attempt.record.segments
    ]
    times += [
        result.record.finished for result in (*inventory.baselines.values(), *inventory.results.values())
    ]
    if times:
        rows["Runs and evals"] = f"{min(times):{_TIME}} to {max(times):{_TIME}}"
    rows["Model"] = f"{source.protocol.model.name} at {source.pinned.model_revision}"
    rows |= {f"Dataset {name}": commit for name, commit in source.pinned.datasets.items()}
    groups = agreed(inventory)
    for name in dict.fromkeys([*_FIRST, *(name for values in groups.values() for name in values)]):
        found = {among: values[name] for among, values in groups.items() if name in values}
        if len(set(found.values())) == 1:
            rows[name] = next(iter(found.values()))
        else:
            rows |= {f"{name}, in {among}": value for among, value in found.items()}
    yield Table(("What", "Value"), [*rows.items()])


def commands(source: Source) -> Iterator[Block]:
    name = source.path.resolve().name
    place = shlex.quote(f"./{name}" if name.startswith("-") else name)
    if isinstance(source, ScoresFile):
        yield Sentence("With the scores file, this writes the report again:")
        yield Code(" ".join(["shamrun report", place, *map(shlex.quote, source.flags), "-o report.html"]))
        return
    yield Sentence("With the study's folder, this writes the report again:")
    yield Code(f"shamrun report {place} -o report.html")
    yield Sentence(
        "This trains and evaluates afresh. The new protocol's hash equals the last one above only if the "
        "settings, the model and the items are the same. Another device rounds differently, so its scores "
        "will differ a little."
    )
    yield Code(f"shamrun init replication --from {place}\nshamrun run replication")
