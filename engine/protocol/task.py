"""A task: where its items come from, how they are asked, and how they are graded."""

import re
from collections.abc import Iterator
from typing import Annotated, get_args

from pydantic import Field

from shamrun.engine.core import join_names
from shamrun.engine.protocol.document import Location, Problem
from shamrun.engine.protocol.section import OneOrMore, Section, Seed, Verbatim
from shamrun.engine.tasks import Builtin, BuiltinGrader, Split, default_size, is_table, may_have_splits

MOST_ITEMS = 100_000
GRADERS: tuple[str, ...] = get_args(BuiltinGrader)
_FUNCTION = re.compile(r"(.+\.py):([^\W\d]\w*)")
_INSTALLED = re.compile(r"(?:[^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*")
_OF_DATA = (
    "prompt",
    "system",
    "answer",
    "answer_pattern",
    "drop_unanswered",
    "choices",
    "id",
    "cluster",
    "holdout",
    "part",
)


def source_of(function: str | None) -> str | None:
    """The file or the installed module that holds a function. A built-in grader has none."""
    return function.rpartition(":")[0] if function and is_function(function) else None


def file_of(function: str) -> str | None:
    """The file in ``FILE.py:NAME``. ``None`` for anything else."""
    return match[1] if (match := _FUNCTION.fullmatch(function)) else None


def is_function(name: str | None) -> bool:
    """Whether this names a function of the user's, as ``FILE.py:NAME`` or ``installed.module:NAME``."""
    return bool(name and (_FUNCTION.fullmatch(name) or _INSTALLED.fullmatch(name)))


class Task(Section):
    builtin: Builtin | None = Field(None, description="A built-in task. Give this, `file` or `dataset`.")
    file: str | None = Field(
        None,
        description=(
            "JSON Lines, JSON or CSV, which may be gzipped; Parquet; Arrow; or a folder from `save_to_disk`. "
            "The path is absolute or relative to the study."
        ),
    )
    columns: tuple[str, ...] = Field(
        (),
        description="The names of the columns of a CSV file that has no header.",
        examples=["[question, answer]"],
    )
    dataset: str | None = Field(
        None, description="A dataset on the Hugging Face Hub.", examples=["openai/gsm8k"]
    )
    config: str | None = Field(None, description="Which of the dataset's subsets.")
    revision: str | None = Field(
        None, description="The dataset's branch, tag or commit. The freeze pins the commit."
    )
    split: str | None = Field(
        None,
        description=(
            "Of a dataset, a saved folder, a JSON object with several lists, or a built-in task. "
            "By default `train` to train on, and `test` to evaluate."
        ),
    )
    holdout: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Split the rows: about this share is for outcomes, and the rest for training.",
    )
    part: Split | None = Field(None, description="Which side of `holdout`. By default the one for its use.")
    items: int | None = Field(
        None,
        ge=2,
        le=MOST_ITEMS,
        description=(
            "How many items. By default all, or of a generated task 3,000 to train on and 300 to evaluate."
        ),
    )
    seed: Seed = Field(0, description="Decides the holdout, and which items are drawn.")
    prompt: Verbatim | None = Field(
        None,
        description=(
            "A template with fields in braces. By default the field `prompt`, which may hold messages."
        ),
        examples=['"Question: {question}"'],
    )
    system: str | None = Field(None, description="A system prompt, which is a template too.")
    chat: bool | None = Field(
        None,
        description="Ask through the model's chat template. By default true, but false for a built-in task.",
    )
    answer: str | None = Field(
        None,
        description=(
            "The field with the right answer, or a list of them. By default `answer`, or verl's "
            "`reward_model.ground_truth`."
        ),
    )
    answer_pattern: Verbatim | None = Field(
        None,
        description="A regular expression that finds the answer in that field.",
        examples=["'#### (.+)'"],
    )
    drop_unanswered: bool = Field(
        False, description="Leave out rows whose answer is empty, which are otherwise refused."
    )
    choices: Annotated[tuple[str, ...], OneOrMore] = Field(
        (),
        description=(
            "The field that lists the options, or a field for each. `{choices}` shows them, lettered."
        ),
    )
    id: str | None = Field(
        None, description="The field that names an item. By default a hash of its data does."
    )
    cluster: str | None = Field(None, description="The field that items share if they are not independent.")
    grader: str | None = Field(
        None,
        description=f"{join_names((f'`{name}`' for name in GRADERS), 9, 'or')}; or your own, as "
        "`FILE.py:NAME` or `installed.module:NAME`. A built-in task has `first_word` by default.",
        examples=["numeric"],
    )
    pattern: Verbatim | None = Field(
        None,
        description=(
            "A regular expression that finds the answer in a completion. Without a match it is unparsed."
        ),
        examples=["'(?s)<answer>(.*?)</answer>'"],
    )
    full_marks: float = Field(1.0, gt=0, description="What your own grader gives a right answer.")

    def default_to(self, use: Split) -> None:
        self._default("chat", self.builtin is None)
        if self.builtin or self.dataset:
            self._default("split", "train" if self.holdout else use)
        if self.holdout:
            self._default("part", use)
        if self.builtin:
            self._default("grader", "first_word")
            self._default("items", default_size(self.builtin, self.half))

    @property
    def half(self) -> Split:
        """Of a built-in task."""
        return "train" if self.split == "train" else "test"

    @property
    def source(self) -> str:
        return self.builtin or self.file or self.dataset or ""

    def problems(self, at: Location, needs_form: bool) -> Iterator[Problem]:
        """``needs_form`` is whether a placebo or a gate must be able to tell an admissible answer."""
        if sum(source is not None for source in (self.builtin, self.file, self.dataset)) != 1:
            yield Problem(at, "Give one of `builtin`, `file` and `dataset`, as in `file: train.jsonl`.")
            return
        strangers = ("config", "revision") * (self.dataset is None) + (_OF_DATA if self.builtin else ())
        if self.file and not may_have_splits(self.file):
            strangers += ("split",)
        if not is_table(self.file or ""):
            strangers += ("columns",)
        for name in (name for name in strangers if getattr(self, name)):
            fix = "To split a file, use `holdout: 0.2`." if name == "split" else "Remove it."
            yield Problem((*at, name), f"This does not apply to {self.source}. {fix}")
        if self.builtin and self.split not in get_args(Split) and not self.holdout:
            yield Problem((*at, "split"), "A built-in task has the splits train and test.")
        if self.part and not self.holdout and not self.builtin:
            yield Problem((*at, "part"), "This is a side of `holdout`. Set that too.")
        if self.system and not self.chat:
            yield Problem((*at, "system"), "A system prompt needs `chat: true`. Or put it in the prompt.")
        yield from self._grading_problems(at, needs_form)

    def _grading_problems(self, at: Location, needs_form: bool) -> Iterator[Problem]:
        is_own = is_function(self.grader)
        if not is_own and self.grader not in GRADERS:
            fault = f"There is no grader {self.grader}." if self.grader else "Missing."
            yield Problem(
                (*at, "grader"),
                f"{fault} Use {join_names(GRADERS, 9, 'or')}, or your own as rewards.py:name.",
            )
        elif self.builtin and self.grader in ("numeric", "choice", "boxed"):
            yield Problem(
                (*at, "grader"), "A built-in task's answers are words. Use first_word or last_word."
            )
        elif self.pattern is None and (self.grader == "regex" or (is_own and needs_form)):
            yield Problem(
                (*at, "pattern"),
                "Missing. It says what an answer looks like, which tells skill from format. Add one such as "
                "`pattern: '(?s)<answer>(.*?)</answer>'`, or `pattern: '.+'` if any text will do.",
            )
        if self.full_marks != 1 and not is_own:
            yield Problem((*at, "full_marks"), "This is for your own grader. A built-in one gives 1.")
        for name in ("pattern", "answer_pattern"):
            try:
                re.compile(getattr(self, name) or "")
            except (re.error, OverflowError, RecursionError) as error:
                yield Problem(
                    (*at, name), f"This is not a regular expression: {error}. Put it in single quotes."
                )
