"""The request for activation patching."""

from typing_extensions import override

from shamrun.engine.circuits.descriptions import MethodDescription
from shamrun.engine.circuits.patching.description import PATCH_METHODS, PATH_PATCHING
from shamrun.engine.circuits.patching.result import PatchResult
from shamrun.engine.circuits.request import PairsRequest
from shamrun.engine.protocol import PatchMethod


class PatchRequest(PairsRequest[PatchResult]):
    """A request for activation patching or, with ``into``, path patching."""

    result_type = PatchResult
    method: PatchMethod = "denoise"
    members: tuple[str, ...] = ()
    """A set of components to patch together. If it is empty, every component is patched alone."""
    into: tuple[str, ...] = ()
    """For path patching: the receivers, such as ``L9H9.q``, that alone see a component's patch."""

    @property
    def description(self) -> MethodDescription:
        """What this kind of patching tests."""
        return PATH_PATCHING if self.into else PATCH_METHODS[self.method]

    @override
    def key_parts(self) -> list[object]:
        return [self.prompts.hash, self.method, self.members, self.into]
