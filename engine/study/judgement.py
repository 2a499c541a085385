"""A verdict together with what it was given on, which is a study or a scores file."""

from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.study.facts import StudyFacts
from shamrun.engine.study.judging import judge_study
from shamrun.engine.study.sources import ScoresFile, VerdictSource, open_verdict_source
from shamrun.engine.verdict import Verdict, judge_scores


@dataclass(frozen=True)
class Judgement:
    """The verdict on a study or a scores file, with all that is shown beside it."""

    source: VerdictSource
    verdict: Verdict
    study: StudyFacts | None
    """What the study knows besides its scores. ``None`` for a scores file."""

    @classmethod
    def of(cls, source: VerdictSource | Path) -> "Judgement":
        """Judge a study or a scores file. Nothing is written."""
        if isinstance(source, Path):
            source = open_verdict_source(source)
        if isinstance(source, ScoresFile):
            verdict = judge_scores(source.scores(), source.rule_settings())
            return cls(source=source, verdict=verdict, study=None)
        verdict, facts = judge_study(source)
        return cls(source=source, verdict=verdict, study=facts)

    @property
    def pre_registered(self) -> bool | None:
        """Whether the design was fixed before any result, or ``None`` if that cannot be verified.

        A scores file never gives ``True``. It gives ``False`` if it is the export of a study that was not.
        """
        if isinstance(self.source, ScoresFile):
            exported = self.source.scores().from_study
            return False if exported and not exported.pre_registered else None
        if self.study is None or (self.study.imported and self.study.pre_registered):
            return None
        return self.study.pre_registered

    @property
    def headline(self) -> str:
        """The verdict, with what qualifies it, as "(not pre-registered)". Show this, never the word alone."""
        remarks = ["training unverified"] if self.study and self.study.imported else []
        if self.pre_registered is False:
            remarks.append("not pre-registered")
        return f"{self.verdict.verdict} ({', '.join(remarks)})" if remarks else self.verdict.verdict
