"""A verdict as it is shown, whether it is on a study or on a scores file."""

from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.study.facts import StudyFacts
from shamrun.engine.study.judging import judge_study
from shamrun.engine.study.sources import ScoresFile, Source, open_source
from shamrun.engine.verdict import Verdict, judge_arranged


@dataclass(frozen=True)
class Judgement:
    source: Source
    verdict: Verdict
    study: StudyFacts | None

    @classmethod
    def of(cls, source: Source | Path) -> "Judgement":
        source = open_source(source) if isinstance(source, Path) else source
        if isinstance(source, ScoresFile):
            return cls(source, judge_arranged(source.scores(), source.design()), None)
        return cls(source, *judge_study(source))

    @property
    def pre_registered(self) -> bool | None:
        """``None`` where that cannot be verified. An export can only say that its study was not."""
        if isinstance(self.source, ScoresFile):
            exported = self.source.scores().from_study
            return False if exported and not exported.pre_registered else None
        return self.study.pre_registered if self.study else None

    @property
    def headline(self) -> str:
        """The verdict's word. Show this, never the bare word: it carries the mark of a late amendment."""
        word = self.verdict.verdict
        return f"{word} (not pre-registered)" if self.pre_registered is False else word
