"""What pinning a protocol reads from a study that is already frozen."""

from collections.abc import Callable
from dataclasses import dataclass

from shamrun.engine.core import Digest
from shamrun.engine.protocol.code import SourceFiles
from shamrun.engine.protocol.modules import FrozenModuleStore, ModuleEdits
from shamrun.engine.protocol.versions import PinnedProtocol
from shamrun.engine.tasks import Item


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
