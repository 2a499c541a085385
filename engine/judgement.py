"""A verdict as it is shown, whether it is on a study or on a scores file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from shamrun.engine.errors import UserError
from shamrun.engine.scores_file import read_scores
from shamrun.engine.study.folder import PROTOCOL_FILE, Study
from shamrun.engine.study.judging import StudyFacts, judge_study
from shamrun.engine.verdict.rule import Verdict, judge


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    study: StudyFacts | None

    @classmethod
    def of(cls, path: Path) -> "Judgement":
        if not path.exists():
            raise UserError(f"There is no study or scores file at {path}.")
        if path.is_dir() or path.name == PROTOCOL_FILE:
            return cls(*judge_study(Study.open(path)))
        scores = read_scores(path)
        try:
            return cls(judge(scores), None)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None

    @property
    def headline(self) -> str:
        """The verdict's word. Show this, never the bare word: it carries the mark of a late amendment."""
        late = self.study and not self.study.pre_registered
        return f"{self.verdict.verdict} (not pre-registered)" if late else self.verdict.verdict

    def as_json(self) -> dict[str, Any]:
        return {
            "headline": self.headline,
            "pre_registered": self.study.pre_registered if self.study else None,
            **to_jsonable_python(self.verdict),
            "gain": to_jsonable_python(self.verdict.gain) or dict.fromkeys(("estimate", "low", "high")),
            "study": to_jsonable_python(self.study),
        }
