"""The registry of circuit instruments. docs/extending.md shows how to add one.

Each instrument is a package beside this module, with these modules:

- ``request``: a subclass of ``AnalysisRequest``, which says what to compute and names the result's type.
- ``run``: the function ``run(request, runner)``, which computes the result. Only a job imports it.
- ``summary``: for an instrument with ``help``, the function ``summarize(request, result)``.

They are imported only when they are used, so that every command can read this list quickly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shamrun.engine.circuits.descriptions import InstrumentSummary
    from shamrun.engine.circuits.request import AnalysisRequest


@dataclass(frozen=True)
class Instrument:
    """One way to look inside a model, such as activation patching."""

    name: str
    """The name of its command and of its jobs."""
    package: str
    request_class: str
    help: str | None = None
    """One sentence. With it, the instrument gets a standard command and a place in the workbench's menu.

    Its request must then need only a ``model`` and ``prompts``. An instrument without ``help`` has a
    command and a view that were written for it.
    """
    uses_hooks: bool = True
    """Whether ``run`` gets a ``PatchRunner`` with the loaded model. Otherwise it gets an ``AnalysisJob``."""

    def request_type(self) -> "type[AnalysisRequest[Any]]":
        """The class of its requests."""
        request_type: type[AnalysisRequest[Any]] = self._load(f"request:{self.request_class}")
        return request_type

    def run_function(self) -> Callable[[Any, Any], Any]:
        """The function that computes a request's result. This imports torch."""
        function: Callable[[Any, Any], Any] = self._load("run:run")
        return function

    def summary_function(self) -> "Callable[[Any, Any], InstrumentSummary]":
        """The function that turns a request and its result into what is shown."""
        function: Callable[[Any, Any], InstrumentSummary] = self._load("summary:summarize")
        return function

    def _load(self, name: str) -> Any:
        return resolve_name(f"{__package__}.{self.package}.{name}")


_REGISTRY = (
    Instrument("patch", "patching", "PatchRequest"),
    Instrument("mediate", "mediation", "MediationRequest"),
    Instrument("scrub", "scrubbing", "ScrubRequest"),
    Instrument("discover", "discovery", "DiscoveryRequest"),
    Instrument("ablate", "ablation", "AblationRequest", uses_hooks=False),
    Instrument("swap", "swapping", "SwapRequest", uses_hooks=False),
    Instrument("compare-tokens", "token_distances", "TokenDistanceRequest", uses_hooks=False),
    Instrument("attention", "attention", "AttentionRequest"),
    Instrument("logit-lens", "logit_lens", "LogitLensRequest", "Show what each layer would predict."),
)
INSTRUMENTS = {instrument.name: instrument for instrument in _REGISTRY}
STANDARD_INSTRUMENTS = [instrument for instrument in _REGISTRY if instrument.help]
"""The instruments that use the standard command and the workbench's menu."""
