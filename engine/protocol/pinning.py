"""Works out what a freeze would fix: the model's revision, the back end, the user's code, and the items."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from shamrun.engine.core import Digest, UserError, digest, hub, pluralize, resolve_path
from shamrun.engine.protocol import backends
from shamrun.engine.protocol.code import Sources, acts_alike, read_sources, require_defined
from shamrun.engine.protocol.data import fields_used, items_of
from shamrun.engine.protocol.document import Location, Problem
from shamrun.engine.protocol.modules import Edits, Module, ModuleStore, amended
from shamrun.engine.protocol.reading import Draft
from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.protocol.task import MOST_ITEMS, Task, file_of, is_function
from shamrun.engine.protocol.versions import Pinned
from shamrun.engine.tasks import (
    GRADER_HASH,
    Item,
    Message,
    Row,
    Split,
    also_in,
    find_templates,
    generate,
    near_duplicates,
    read_pairs,
    read_rows,
    require_size,
    to_jsonl,
)

_Use = tuple[Task, bool, Split]
"""A task, whether the user's functions read its columns, and whether it is for training or a test."""


@dataclass(frozen=True)
class Proposal:
    draft: Draft
    pinned: Pinned
    items: dict[Digest, list[Item]]
    code: dict[Digest, Sources]
    warnings: list[str] = field(default_factory=list)
    modules: dict[str, list[Module]] = field(default_factory=dict)
    """For each file or installed module of functions, the modules that it is known to load."""

    @property
    def outcomes(self) -> dict[str, list[Item]]:
        return {outcome: self.items[name] for outcome, name in self.pinned.outcome_items.items()}

    @property
    def sizes(self) -> dict[str, int]:
        return {outcome: len(items) for outcome, items in self.outcomes.items()}


@dataclass(frozen=True)
class Frozen:
    """The version in force, and how to read what it keeps."""

    pinned: Pinned
    items: Callable[[Digest], list[Item]]
    sources: Callable[[str], Sources]
    modules: Callable[[str, Digest | None, Edits], ModuleStore]
    edited_files: list[str]
    """The data and code that differ from what it was made of."""


def propose(draft: Draft, folder: Path, frozen: Frozen | None, regrade: bool = False) -> Proposal:
    """Pin a draft, or raise an error with every problem found. What was frozen and not edited keeps its pin.

    With ``regrade``, the study's evals are to be graded by this release's graders.
    """
    protocol, old = draft.protocol, frozen.pinned if frozen else None
    kept, commits = _pins(old) if old else {}, dict(old.datasets) if old else {}
    training_use, uses = _uses(protocol)
    if frozen:
        kept = {use: pin for use, pin in kept.items() if use[0].file not in frozen.edited_files}
        if frozen.pinned.protocol.training.drop_overlap > protocol.training.drop_overlap:
            kept.pop(training_use, None)
    problems: list[Problem] = []

    @contextmanager
    def blamed_on(*location: str | int) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if str(error) not in (problem.message for problem in problems):  # tasks often share a file
                problems.append(Problem(location, str(error)))

    def items(use: _Use, *location: str | int) -> list[Item]:
        if frozen and use in kept:
            return frozen.items(kept[use])
        with blamed_on(*location):
            return draw_items(use[0], folder, use[1], commits, use[2])
        return []

    code: dict[str, Sources] = {}
    code_hashes: dict[str, Digest] = {}
    for location, function in _functions(protocol):
        with blamed_on(*location):
            if (file := file_of(function)) is None:
                _require_installed(function, folder)
                continue
            was = frozen.sources(file) if frozen and file in frozen.pinned.code else None
            is_gone = was and not resolve_path(folder, file).exists()
            now = was if was and is_gone else read_sources(resolve_path(folder, file))
            if old and was and acts_alike(was, now):
                code[file], code_hashes[file] = was, old.code[file]
            else:
                code[file], code_hashes[file] = now, digest(now)
            require_defined(code[file], file, function.rpartition(":")[2])

    edits, modules = {}, {}
    for source in protocol.sources:
        with blamed_on("training", "rewards"):
            if frozen:
                edits[source], modules[source] = _loaded_modules(frozen, source, code_hashes.get(source))

    outcomes = {
        name: items(use, "outcomes", k, "task")[: use[0].items] for k, (name, use) in enumerate(uses.items())
    }
    training = items(training_use, "training", "task")
    is_new = any(use not in kept for use in (training_use, *uses.values()))
    if is_new and protocol.training.drop_overlap:
        asked = {
            item.id for item in also_in(training, [item for found in outcomes.values() for item in found])
        }
        training = [item for item in training if item.id not in asked]
    training = training[: training_use[0].items]
    if is_new and not any(problem.location[-1] == "task" for problem in problems):
        problems += _item_problems(protocol, training, outcomes)

    if (patch := protocol.circuits.patch) and patch.pairs:
        with blamed_on("circuits", "patch", "pairs"):
            read_pairs(resolve_path(folder, patch.pairs))
    with blamed_on("model", "name"):
        revision = hub.pin(
            protocol.model.name, protocol.model.revision, folder, _kept_revision(old, protocol)
        )
        if old and old.model_revision == revision:
            allows_float16 = old.allows_float16
        else:
            allows_float16 = backends.suits_float16(hub.read_config(protocol.model.name, revision, folder))
    if problems:
        raise draft.document.error(problems)
    named = {_commit_key(task) for task in (protocol.training.task, *protocol.tasks.values())}
    pinned = Pinned(
        protocol=protocol,
        model_revision=revision,
        training_items=items_hash(training),
        outcome_items={name: items_hash(found) for name, found in outcomes.items()},
        backend=backends.choose(old, protocol, allows_float16),
        allows_float16=allows_float16,
        regraded_with=GRADER_HASH if regrade else old and old.regraded_with,
        datasets={name: commit for name, commit in commits.items() if name in named},
        code=code_hashes,
        edited_modules={source: edited for source, edited in edits.items() if edited},
        first_memory_settings=old.memory_settings_in_keys if old else None,
    )
    by_hash = dict(zip(pinned.outcome_items.values(), outcomes.values(), strict=True))
    return Proposal(
        draft,
        pinned,
        {pinned.training_items: training, **by_hash},
        {code_hashes[file]: sources for file, sources in code.items()},
        [*_near_duplicates(protocol, training, outcomes), *_templates(protocol, outcomes)] if is_new else [],
        modules,
    )


def _loaded_modules(frozen: Frozen, source: str, code: Digest | None) -> tuple[Edits, list[Module]]:
    old = frozen.pinned
    edits = old.edited_modules.get(source, {}) if old.code.get(source) == code else {}
    return amended(frozen.modules(source, code, {}), frozen.modules(source, code, edits), edits)


def sketch(frozen: Pinned, protocol: Protocol) -> Pinned:
    """An amendment's pins without the work of finding them: what is new gets a pin that no result has."""
    kept, (training, uses) = _pins(frozen), _uses(protocol)
    files = filter(None, (file_of(function) for _, function in _functions(protocol)))
    return Pinned(
        protocol=protocol,
        model_revision=_kept_revision(frozen, protocol) or "new",
        training_items=kept.get(training, "new"),
        outcome_items={name: kept.get(use, "new") for name, use in uses.items()},
        backend=backends.choose(frozen, protocol, frozen.allows_float16),
        regraded_with=frozen.regraded_with,
        code={file: frozen.code.get(file, "new") for file in files},
        edited_modules={
            name: edits for name, edits in frozen.edited_modules.items() if name in protocol.sources
        },
        first_memory_settings=frozen.memory_settings_in_keys,
    )


def draw_items(
    task: Task,
    folder: Path,
    with_columns: bool = False,
    commits: dict[str, str] | None = None,
    use: Split = "test",
) -> list[Item]:
    """Of the user's own data, all. A dataset's commit is looked up in ``commits``, or added to them."""
    if task.builtin:
        how = {"grader": task.grader, "pattern": task.pattern, "full_marks": task.full_marks}
        return [
            item.model_copy(
                update=how
                | {"prompt": (Message(role="user", content=item.text),) if task.chat else item.prompt}
                | {"columns": {"answer": item.answers[0]} if with_columns else {}}
            )
            for item in generate(task.builtin, task.half, task.items, task.seed)
        ]
    if task.file:
        split = task.split or ("train" if task.holdout else use)
        rows = read_rows(resolve_path(folder, task.file), fields_used(task), task.columns, split)
        return items_of(task, rows, with_columns)
    commits = {} if commits is None else commits
    if (key := _commit_key(task)) not in commits:
        commits[key] = hub.pin_dataset(task.source, task.revision)
    dataset = hub.fetch_dataset(task.source, task.config, task.split, commits[key])
    require_size(len(dataset), task.source)
    rows = [Row(f"{task.source}, row {number}", row) for number, row in enumerate(dataset.to_list())]
    return items_of(task, rows, with_columns)


def items_hash(items: list[Item]) -> Digest:
    return digest(to_jsonl(items))


def _commit_key(task: Task) -> str:
    return f"{task.dataset}@{task.revision or 'main'}"


def _functions(protocol: Protocol) -> list[tuple[Location, str]]:
    named: list[tuple[Location, str]] = [
        (("training", "task", "grader"), protocol.training.task.grader or "")
    ]
    named += [(("training", "rewards", k), each.function) for k, each in enumerate(protocol.training.rewards)]
    named += [
        (("outcomes", k, "task", "grader"), o.task.grader or "") for k, o in enumerate(protocol.outcomes)
    ]
    return [(location, function) for location, function in named if is_function(function)]


def _require_installed(function: str, folder: Path) -> None:
    """Only the top package is looked for, since finding a module inside it would run its code."""
    module, _, name = function.partition(":")
    if (folder / (file := f"{module.replace('.', '/')}.py")).is_file():
        raise UserError(
            f"{module} is in the study's folder. Write it as {file}:{name}, so that it is frozen."
        )
    if find_spec(top := module.partition(".")[0]) is None:
        raise UserError(f"No package {top} is installed. Install it, or name a file as FILE.py:NAME.")


def _uses(protocol: Protocol) -> tuple[_Use, dict[str, _Use]]:
    outcomes: dict[str, _Use] = {
        name: (task, is_function(task.grader), "test") for name, task in protocol.tasks.items()
    }
    return (protocol.training.task, protocol.training.calls_functions, "train"), outcomes


def _pins(frozen: Pinned) -> dict[_Use, Digest]:
    training, uses = _uses(frozen.protocol)
    return {training: frozen.training_items} | {use: frozen.outcome_items[name] for name, use in uses.items()}


def _kept_revision(frozen: Pinned | None, protocol: Protocol) -> str | None:
    if frozen is None:
        return None
    was, now = frozen.protocol.model, protocol.model
    return frozen.model_revision if (was.name, was.revision) == (now.name, now.revision) else None


def _near_duplicates(
    protocol: Protocol, training: list[Item], outcomes: dict[str, list[Item]]
) -> Iterator[str]:
    for outcome in protocol.outcomes:
        if not outcome.task.builtin and (pairs := near_duplicates(outcomes[outcome.id], training)):
            own, trained_on = (repr(item.text[-300:]) for item in pairs[0])
            yield (
                f"{outcome.id} has {pluralize(len(pairs), 'near-duplicate')} of training items, among its "
                f"{len(outcomes[outcome.id]):,}. A gain on those may be memory. One is {own}, and "
                f"training has {trained_on}."
            )


def _templates(protocol: Protocol, outcomes: dict[str, list[Item]]) -> Iterator[str]:
    for name, task in protocol.tasks.items():
        if not task.builtin and (templates := find_templates(outcomes[name])):
            yield templates.remark(name)


def _item_problems(
    protocol: Protocol, training: list[Item], outcomes: dict[str, list[Item]]
) -> Iterator[Problem]:
    def size(location: Location, task: Task, items: list[Item]) -> Iterator[Problem]:
        if len(items) < (task.items or 2):
            fix = "Ask for fewer." if task.items else "Give it more rows, or change `holdout`."
            yield Problem(
                (*location, "items"),
                f"{task.source} has only {pluralize(len(items), 'item')} for this. {fix}",
            )
        elif len(items) > MOST_ITEMS:
            yield Problem(
                location, f"This has {len(items):,} items, and the limit is {MOST_ITEMS:,}. Set `items`."
            )

    yield from size(("training", "task"), protocol.training.task, training)
    earlier = {"training": training}
    for k, outcome in enumerate(protocol.outcomes):
        here, items = ("outcomes", k, "task"), outcomes[outcome.id]
        yield from size(here, outcome.task, items)
        if len({item.unit for item in items}) < 2 <= len(items):
            yield Problem(
                (*here, "items"), "These items are all of one cluster, which counts as one. Ask for more."
            )
        for name, others in earlier.items():
            if shared := also_in(items, others):
                own = ", the same `holdout` in both, or `drop_overlap: true` under training"
                yield Problem(
                    here,
                    f"Also in {name}: {pluralize(len(shared), 'item')} of {len(items):,}, such as "
                    f"{shared[0].text[-100:]!r}. It needs its own items: use another task or split"
                    f"{own * (others is training and not outcome.task.builtin)}.",
                )
                break
        earlier[f"the outcome {outcome.id}"] = items
