"""Everything that shamrun does, with no user interface. ``judge`` and ``grade`` are its Python API."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shamrun.engine.tasks.graders import grade
    from shamrun.engine.verdict.outside import judge

__all__ = ["grade", "judge"]
_MODULES = {"grade": "tasks.graders", "judge": "verdict.outside"}


def __getattr__(name: str) -> Any:
    # pandas and statsmodels take over a second to import, which most commands need not pay.
    if name in _MODULES:
        return resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
