"""What a verdict can be given on: a study, or a scores file with the settings that it cannot hold."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shamrun.engine.errors import UserError
from shamrun.engine.files import stamp
from shamrun.engine.study.folder import PROTOCOL_FILE, Study
from shamrun.engine.words import MAIN, TARGET, listed

if TYPE_CHECKING:
    from shamrun.engine.verdict.rule import Design
    from shamrun.engine.verdict.scores import Scores


@dataclass(frozen=True)
class ScoresFile:
    path: Path
    main: str = MAIN
    target: str = TARGET
    e_value_threshold: float | None = None
    onset: int | None = None
    max_seeds: int | None = None

    def design(self) -> "Design":
        from shamrun.engine.verdict.outside import design_for

        return design_for(self.scores(), self.e_value_threshold, self.onset, self.max_seeds)

    def scores(self) -> "Scores":
        return _arranged(self.path, self.main, self.target, stamp(self.path))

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
            f"A study is judged by its frozen protocol, so {listed(map(_flag, given))} cannot be given. "
            "Amend the protocol instead."
        )
    return Study.open(path)


def _flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


@lru_cache(maxsize=1)
def _arranged(path: Path, main: str, target: str, _: tuple[int, ...]) -> "Scores":
    from shamrun.engine.scores_file import read_scores
    from shamrun.engine.verdict.arranging import read_table

    rows = read_scores(path)
    try:
        return read_table(rows, main, target)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
