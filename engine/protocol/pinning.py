"""Works out what a freeze would fix: the model's revision, the back end, the user's code, and the items.

To pin something is to replace its name in the protocol with a commit or a hash of its exact content.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from shamrun.engine.core import Digest, UserError, digest, hub, resolve_path
from shamrun.engine.protocol.backends import choose_backend, supports_float16
from shamrun.engine.protocol.code import SourceFiles, is_same_code, read_source_files, require_defined
from shamrun.engine.protocol.document import Location, Problem
from shamrun.engine.protocol.drawing import dataset_key, draw_items, items_hash
from shamrun.engine.protocol.item_checks import item_problems, item_warnings
from shamrun.engine.protocol.modules import FrozenModule, FrozenModuleStore, ModuleEdits, amend_modules
from shamrun.engine.protocol.reading import ProtocolDraft
from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.protocol.task import Task, function_file, is_user_function
from shamrun.engine.protocol.versions import PinnedProtocol
from shamrun.engine.tasks import GRADER_HASH, ColumnsByItem, Item, Split, overlapping_items, read_pairs

_NEW_PIN = "new"
"""Stands for a commit or a hash that has not been worked out. No stored result has it."""


@dataclass(frozen=True)
class FreezeProposal:
    """Everything that a freeze or an amendment would store, before any of it is written."""

    draft: ProtocolDraft
    pinned: PinnedProtocol
    items: dict[Digest, list[Item]]
    """The items of training and of each outcome, by their hash."""
    code: dict[Digest, SourceFiles]
    """Each of the user's files of functions with its local imports, by their hash."""
    warnings: list[str] = field(default_factory=list)
    modules: dict[str, list[FrozenModule]] = field(default_factory=dict)
    """For each file or installed module of functions, the modules that it is known to load."""
    columns: dict[Digest, ColumnsByItem] = field(default_factory=dict)
    """The dataset's rows for each outcome that was drawn anew, by the hash of its items."""

    @property
    def outcomes(self) -> dict[str, list[Item]]:
        """The items of each outcome, by the outcome's name."""
        return {outcome: self.items[pin] for outcome, pin in self.pinned.outcome_items.items()}

    @property
    def sizes(self) -> dict[str, int]:
        """The number of items of each outcome."""
        return {outcome: len(items) for outcome, items in self.outcomes.items()}


@dataclass(frozen=True)
class CurrentFreeze:
    """A study's latest frozen version, with functions that read what it stored."""

    pinned: PinnedProtocol
    items: Callable[[Digest], list[Item]]
    """Reads the items that have this hash."""
    sources: Callable[[str], SourceFiles]
    """Reads the frozen copy of a user's file, with its local imports."""
    modules: Callable[[str, Digest | None, ModuleEdits], FrozenModuleStore]
    """Opens the frozen modules of a file or an installed module, given its hash and its edits."""
    edited_files: list[str]
    """The data and code files that have changed since this version was made."""


class _ItemRequest(NamedTuple):
    """The settings that decide a task's items. While they and the data stay the same, so do the items."""

    task: Task
    with_columns: bool
    """Whether the items carry their rows, for the user's functions."""
    default_split: Split


class _DrawnItems(NamedTuple):
    """The items of a whole study."""

    training: list[Item]
    outcomes: dict[str, list[Item]]
    columns: dict[str, ColumnsByItem]
    """The dataset's rows for each outcome that was drawn anew."""
    dataset_commits: dict[str, str]
    has_new: bool
    """Whether any of them were drawn anew rather than read from the frozen version."""


class _Problems:
    """Collects errors, so that the user sees all of them at once."""

    def __init__(self) -> None:
        self.all: list[Problem] = []

    @contextmanager
    def catch_at(self, *location: str | int) -> Iterator[None]:
        """Catch a ``UserError`` in the block, and record it as a problem of this field."""
        try:
            yield
        except UserError as error:
            if str(error) not in (problem.message for problem in self.all):  # tasks often share a file
                self.all.append(Problem(location, str(error)))


def propose_freeze(
    draft: ProtocolDraft, folder: Path, frozen: CurrentFreeze | None, regrade: bool = False
) -> FreezeProposal:
    """Pin a draft, or raise an error with every problem found. What was frozen and not edited keeps its pin.

    Relative paths start from ``folder``. With ``regrade``, this release's graders are to grade the evals.
    """
    protocol = draft.protocol
    old = frozen.pinned if frozen else None
    problems = _Problems()
    code, code_hashes = _pin_code(protocol, folder, frozen, problems)
    module_edits, modules = _pin_modules(protocol, frozen, code_hashes, problems)
    drawn = _draw_study_items(protocol, folder, frozen, problems)
    patch = protocol.circuits.patch
    if patch and patch.pairs:
        with problems.catch_at("circuits", "patch", "pairs"):
            read_pairs(resolve_path(folder, patch.pairs))
    with problems.catch_at("model", "name"):
        revision, allows_float16 = _pin_model(protocol, folder, old)
    if problems.all:
        raise draft.document.error(problems.all)

    regraded_with = old.regraded_with if old else None
    pinned = PinnedProtocol(
        protocol=protocol,
        model_revision=revision,
        training_items=items_hash(drawn.training),
        outcome_items={name: items_hash(items) for name, items in drawn.outcomes.items()},
        backend=choose_backend(old, protocol, allows_float16),
        allows_float16=allows_float16,
        regraded_with=GRADER_HASH if regrade else regraded_with,
        datasets=drawn.dataset_commits,
        code=code_hashes,
        edited_modules=module_edits,
        first_memory_settings=old.memory_settings_in_keys if old else None,
    )
    items_by_hash = {pinned.training_items: drawn.training}
    items_by_hash |= {pinned.outcome_items[name]: items for name, items in drawn.outcomes.items()}
    return FreezeProposal(
        draft=draft,
        pinned=pinned,
        items=items_by_hash,
        code={code_hashes[file]: sources for file, sources in code.items()},
        warnings=list(item_warnings(protocol, drawn.training, drawn.outcomes)) if drawn.has_new else [],
        modules=modules,
        columns={pinned.outcome_items[name]: columns for name, columns in drawn.columns.items()},
    )


def approximate_pins(frozen: PinnedProtocol, protocol: Protocol) -> PinnedProtocol:
    """Pin an edited protocol quickly, without reading any data, code or model.

    What is unchanged keeps its frozen pin. What is new gets a placeholder, which no stored result has.
    """
    item_pins = _item_pins(frozen)
    files = [function_file(function) for _, function in _user_functions(protocol)]
    return PinnedProtocol(
        protocol=protocol,
        model_revision=_frozen_revision(frozen, protocol) or _NEW_PIN,
        training_items=item_pins.get(_training_request(protocol), _NEW_PIN),
        outcome_items={
            name: item_pins.get(request, _NEW_PIN) for name, request in _outcome_requests(protocol).items()
        },
        backend=choose_backend(frozen, protocol, frozen.allows_float16),
        regraded_with=frozen.regraded_with,
        code={file: frozen.code.get(file, _NEW_PIN) for file in files if file},
        edited_modules={
            source: edits for source, edits in frozen.edited_modules.items() if source in protocol.sources
        },
        first_memory_settings=frozen.memory_settings_in_keys,
    )


def _pin_model(protocol: Protocol, folder: Path, old: PinnedProtocol | None) -> tuple[str, bool]:
    """The model's revision, and whether the model may run in float16."""
    model = protocol.model
    revision = hub.pin_model(model.name, model.revision, folder, _frozen_revision(old, protocol))
    if old and old.model_revision == revision:
        return revision, old.allows_float16
    return revision, supports_float16(hub.read_model_config(model.name, revision, folder))


def _frozen_revision(frozen: PinnedProtocol | None, protocol: Protocol) -> str | None:
    """The model's frozen revision, if the protocol still names the same model."""
    if frozen is None:
        return None
    old_model = frozen.protocol.model
    is_same = old_model.name == protocol.model.name and old_model.revision == protocol.model.revision
    return frozen.model_revision if is_same else None


def _pin_code(
    protocol: Protocol, folder: Path, frozen: CurrentFreeze | None, problems: _Problems
) -> tuple[dict[str, SourceFiles], dict[str, Digest]]:
    """The source and the hash of each of the user's files. Check that every function can be found."""
    code: dict[str, SourceFiles] = {}
    hashes: dict[str, Digest] = {}
    for location, function in _user_functions(protocol):
        with problems.catch_at(*location):
            file = function_file(function)
            if file is None:
                _require_installed(function, folder)
            else:
                code[file], hashes[file] = _pin_file(file, folder, frozen)
                require_defined(code[file], file, function.rpartition(":")[2])
    return code, hashes


def _pin_file(file: str, folder: Path, frozen: CurrentFreeze | None) -> tuple[SourceFiles, Digest]:
    """A file's source and hash. The frozen copy stays if the file is gone, or was only reformatted."""
    frozen_sources = frozen.sources(file) if frozen and file in frozen.pinned.code else None
    path = resolve_path(folder, file)
    sources = frozen_sources if frozen_sources and not path.exists() else read_source_files(path)
    if frozen and frozen_sources and is_same_code(frozen_sources, sources):
        return frozen_sources, frozen.pinned.code[file]
    return sources, digest(sources)


def _pin_modules(
    protocol: Protocol, frozen: CurrentFreeze | None, code_hashes: dict[str, Digest], problems: _Problems
) -> tuple[dict[str, ModuleEdits], dict[str, list[FrozenModule]]]:
    """For each file or installed module of functions, the edits to the modules it loads, and those modules.

    Before the first freeze no function has run, so none of its modules are known.
    """
    edits: dict[str, ModuleEdits] = {}
    modules: dict[str, list[FrozenModule]] = {}
    if frozen is None:
        return edits, modules
    for source in protocol.sources:
        code_hash = code_hashes.get(source)
        is_same_file = frozen.pinned.code.get(source) == code_hash
        old_edits = frozen.pinned.edited_modules.get(source, {}) if is_same_file else {}
        with problems.catch_at("training", "rewards"):
            new_edits, modules[source] = amend_modules(
                original=frozen.modules(source, code_hash, {}),
                current=frozen.modules(source, code_hash, old_edits),
                edits=old_edits,
            )
            if new_edits:
                edits[source] = new_edits
    return edits, modules


def _user_functions(protocol: Protocol) -> list[tuple[Location, str]]:
    """Each grader and reward that is a user's function, with its location in the protocol."""
    functions: list[tuple[Location, str]] = []
    functions.append((("training", "task", "grader"), protocol.training.task.grader or ""))
    for k, reward in enumerate(protocol.training.rewards):
        functions.append((("training", "rewards", k), reward.function))
    for k, outcome in enumerate(protocol.outcomes):
        functions.append((("outcomes", k, "task", "grader"), outcome.task.grader or ""))
    return [(location, function) for location, function in functions if is_user_function(function)]


def _require_installed(function: str, folder: Path) -> None:
    """Raise an error unless ``installed.module:NAME`` names an installed package.

    Only the top package is looked for, since finding a module inside it would run its code.
    """
    module, _, name = function.partition(":")
    file = f"{module.replace('.', '/')}.py"
    if (folder / file).is_file():
        raise UserError(
            f"{module} is in the study's folder. Write it as {file}:{name}, so that it is frozen."
        )
    package = module.partition(".")[0]
    if find_spec(package) is None:
        raise UserError(f"No package {package} is installed. Install it, or name a file as FILE.py:NAME.")


def _draw_study_items(
    protocol: Protocol, folder: Path, frozen: CurrentFreeze | None, problems: _Problems
) -> _DrawnItems:
    """Draw and check the items of training and of each outcome. Frozen items that still apply are reused."""
    training_request = _training_request(protocol)
    outcome_requests = _outcome_requests(protocol)
    requests = [training_request, *outcome_requests.values()]
    reusable = _reusable_item_pins(frozen, protocol) if frozen else {}
    has_new = any(request not in reusable for request in requests)
    commits = dict(frozen.pinned.datasets) if frozen else {}

    def read_or_draw(request: _ItemRequest, location: Location, with_columns: bool) -> list[Item]:
        if frozen and request in reusable:
            return frozen.items(reusable[request])
        with problems.catch_at(*location):
            return draw_items(request.task, folder, with_columns, commits, request.default_split)
        return []

    outcomes = {}
    columns = {}
    for k, (name, request) in enumerate(outcome_requests.items()):
        items = read_or_draw(request, ("outcomes", k, "task"), with_columns=True)[: request.task.items]
        if not request.with_columns:  # the rows are stored apart, so that they are no part of the items' hash
            if request not in reusable and not request.task.builtin:
                columns[name] = {item.id: item.columns for item in items}
            items = [item.model_copy(update={"columns": {}}) for item in items]
        outcomes[name] = items
    training = read_or_draw(training_request, ("training", "task"), training_request.with_columns)
    if has_new and protocol.training.drop_overlap:
        evaluated = [item for items in outcomes.values() for item in items]
        overlapping_ids = {item.id for item in overlapping_items(training, evaluated)}
        training = [item for item in training if item.id not in overlapping_ids]
    training = training[: training_request.task.items]

    could_read_all = not any(problem.location[-1] == "task" for problem in problems.all)
    if has_new and could_read_all:
        problems.all += item_problems(protocol, training, outcomes)
    datasets_in_use = {dataset_key(request.task) for request in requests}
    return _DrawnItems(
        training=training,
        outcomes=outcomes,
        columns=columns,
        dataset_commits={key: commit for key, commit in commits.items() if key in datasets_in_use},
        has_new=has_new,
    )


def _training_request(protocol: Protocol) -> _ItemRequest:
    training = protocol.training
    return _ItemRequest(training.task, with_columns=training.calls_functions, default_split="train")


def _outcome_requests(protocol: Protocol) -> dict[str, _ItemRequest]:
    return {
        name: _ItemRequest(task, with_columns=is_user_function(task.grader), default_split="test")
        for name, task in protocol.tasks.items()
    }


def _item_pins(pinned: PinnedProtocol) -> dict[_ItemRequest, Digest]:
    """The hash of the items that each request of a frozen version gave."""
    pins = {_training_request(pinned.protocol): pinned.training_items}
    for name, request in _outcome_requests(pinned.protocol).items():
        pins[request] = pinned.outcome_items[name]
    return pins


def _reusable_item_pins(frozen: CurrentFreeze, protocol: Protocol) -> dict[_ItemRequest, Digest]:
    """The hashes of the frozen items that an amendment can keep."""
    pins = {
        request: pin
        for request, pin in _item_pins(frozen.pinned).items()
        if request.task.file not in frozen.edited_files
    }
    if frozen.pinned.protocol.training.drop_overlap and not protocol.training.drop_overlap:
        pins.pop(_training_request(protocol), None)  # the items that were dropped must come back
    return pins
