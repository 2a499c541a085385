"""What a verdict can be given on: a study, or a scores file with the settings that it cannot hold."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shamrun import engine
from shamrun.engine.core import MAIN, TARGET, UserError, file_stamp, join_names
from shamrun.engine.study.folder import Study
from shamrun.engine.study.layout import PROTOCOL_FILE

if TYPE_CHECKING:
    from shamrun.engine.verdict import RuleSettings, Scores


@dataclass(frozen=True)
class ScoresFile:
    path: Path
    main: str = MAIN
    target: str = TARGET
    e_value_threshold: float | None = None
    onset: int | None = None
    max_seeds: int | None = None

    def design(self) -> "RuleSettings":

        return engine.verdict.design_for(self.scores(), self.e_value_threshold, self.onset, self.max_seeds)

    def scores(self) -> "Scores":
        return _arranged(self.path, self.main, self.target, file_stamp(self.path))

    @property
    def flags(self) -> list[str]:
        """Those that give these settings on the command line."""
        plain = vars(ScoresFile(self.path))
        changed = {name: value for name, value in vars(self).items() if value != plain[name]}
        return [f"{_flag(name)}={value}" for name, value in changed.items()]


Source = Study | ScoresFile


def open_source(path: Path, **settings: Any) -> Source:
    """Settings of ``None`` are left at their defaults."""
    given = {name: value for name, value in settings.items() if value is not None}
    if not path.exists():
        raise UserError(f"There is no study or scores file at {path}.")
    if not path.is_dir() and path.name != PROTOCOL_FILE:
        return ScoresFile(path, **given)
    if given:
        raise UserError(
            f"A study is judged by its frozen protocol, so {join_names(map(_flag, given))} cannot be given. "
            "Amend the protocol instead."
        )
    return Study.open(path)


def _flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


@lru_cache(maxsize=1)
def _arranged(path: Path, main: str, target: str, _: tuple[int, ...]) -> "Scores":

    rows = engine.scores.read_scores(path)
    try:
        return engine.verdict.read_table(rows, main, target)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
