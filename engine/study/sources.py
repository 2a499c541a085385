"""Opens what a verdict can be given on: a study, or a scores file."""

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
    """A CSV file of scores, with the settings for judging it that the file cannot hold."""

    path: Path
    main: str = MAIN
    """The file's name for the arm that has the real reward."""
    target: str = TARGET
    """The file's name for the outcome that training should improve."""
    e_value_threshold: float | None = None
    onset: int | None = None
    """The step at which the interrupted time series is split."""
    max_seeds: int | None = None
    """For a sequential design, the maximum number of seeds."""

    def rule_settings(self) -> "RuleSettings":
        """The settings of the decision rule. Any that were not given come from an export, or are defaults."""
        return engine.verdict.rule_settings_for(
            self.scores(), self.e_value_threshold, self.onset, self.max_seeds
        )

    def scores(self) -> "Scores":
        """The file's scores as arrays. They are cached until the file changes."""
        return _read_arrays(self.path, self.main, self.target, file_stamp(self.path))

    @property
    def flags(self) -> list[str]:
        """The command-line flags that give these settings. Defaults are left out."""
        defaults = vars(ScoresFile(self.path))
        return [f"{_flag(name)}={value}" for name, value in vars(self).items() if value != defaults[name]]


VerdictSource = Study | ScoresFile
"""What a verdict can be given on."""


def open_verdict_source(path: Path, **settings: Any) -> VerdictSource:
    """Open a study or a scores file. ``settings`` are fields of ``ScoresFile``; ``None`` is ignored."""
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
def _read_arrays(path: Path, main: str, target: str, _stamp: tuple[int, ...]) -> "Scores":
    """Read a scores file. The file's stamp is an argument only so that a change renews the cache."""
    rows = engine.scores.read_scores(path)
    try:
        return engine.verdict.scores_from_table(rows, main, target)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
