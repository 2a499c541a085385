"""Everything that shamrun does, with no user interface. ``judge`` is the Python entry point."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shamrun.engine.verdict.rule import judge

__all__ = ["judge"]


def __getattr__(name: str) -> Any:
    # pandas and statsmodels take over a second to import, which most commands need not pay.
    if name == "judge":
        from shamrun.engine.verdict.rule import judge

        return judge
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
