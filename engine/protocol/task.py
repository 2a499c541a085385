"""The ``task`` section of a protocol, and the syntax by which a protocol names a user's function."""

import re
from collections.abc import Iterator
from typing import Annotated, get_args

from pydantic import Field

from shamrun.engine.core import join_names
from shamrun.engine.protocol.document import Location, Problem
from shamrun.engine.protocol.section import OneOrMore, Section, Seed, Verbatim
from shamrun.engine.tasks import (
    BuiltinGrader,
    BuiltinTask,
    Split,
    default_item_count,
    is_csv_or_tsv,
    may_have_splits,
)

MAX_TASK_ITEMS = 100_000
BUILTIN_GRADER_NAMES: tuple[str, ...] = get_args(BuiltinGrader)
"""The names of the graders that come with shamrun."""
_FILE_FUNCTION = re.compile(r"(.+\.py):([^\W\d]\w*)")
_INSTALLED_FUNCTION = re.compile(r"(?:[^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*")
_DATA_FIELDS = (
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
"""The fields that say how to read a file or a dataset, and so do not apply to a built-in task."""


def function_source(function: str | None) -> str | None:
    """The file or the installed module that holds a user's function. ``None`` for a built-in grader."""
    return function.rpartition(":")[0] if function and is_user_function(function) else None


def function_file(function: str) -> str | None:
    """The file in ``FILE.py:NAME``. ``None`` for an installed function or a built-in grader."""
    match = _FILE_FUNCTION.fullmatch(function)
    return match[1] if match else None


def is_user_function(name: str | None) -> bool:
    """Whether a name refers to a user's function, as ``FILE.py:NAME`` or ``installed.module:NAME``."""
    return bool(name and (_FILE_FUNCTION.fullmatch(name) or _INSTALLED_FUNCTION.fullmatch(name)))


class Task(Section):
    """A task to train or evaluate on: where its items come from, and how they are prompted and graded."""

    builtin: BuiltinTask | None = Field(
        None, description="The name of a built-in task. Give exactly one of `builtin`, `file` and `dataset`."
    )
    file: str | None = Field(
        None,
        description=(
            "A data file: JSON Lines, JSON or CSV (which may be gzipped), Parquet, Arrow, or a folder from "
            "`save_to_disk`. The path is absolute or relative to the study."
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
    config: str | None = Field(None, description="The name of the dataset's subset (its configuration).")
    revision: str | None = Field(
        None, description="The dataset's branch, tag or commit. The freeze pins the commit."
    )
    split: str | None = Field(
        None,
        description=(
            "The split of a dataset, a saved folder, a JSON object with several lists, or a built-in task. "
            "By default `train` for training, and `test` for an outcome."
        ),
    )
    holdout: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Split the rows at random: about this share is for outcomes, and the rest for training.",
    )
    part: Split | None = Field(
        None,
        description=(
            "Which side of `holdout` to use. By default `train` for training, and `test` for an outcome."
        ),
    )
    items: int | None = Field(
        None,
        ge=2,
        le=MAX_TASK_ITEMS,
        description=(
            "The number of items. By default all of them or, for a generated task, 3,000 for training and "
            "300 for an outcome, or 1,000 if it is one of the generated controls."
        ),
    )
    seed: Seed = Field(0, description="The random seed that decides the holdout, and which items are drawn.")
    prompt: Verbatim | None = Field(
        None,
        description=(
            "The prompt's template, with the data's fields in braces. By default the field `prompt`, which "
            "may hold messages."
        ),
        examples=['"Question: {question}"'],
    )
    system: str | None = Field(None, description="A system prompt. It may also have fields in braces.")
    chat: bool | None = Field(
        None,
        description="Apply the model's chat template. By default true, but false for a built-in task.",
    )
    answer: str | None = Field(
        None,
        description=(
            "The field that holds the right answer, or a list of right answers. By default `answer`, or "
            "verl's `reward_model.ground_truth`."
        ),
    )
    answer_pattern: Verbatim | None = Field(
        None,
        description="A regular expression that extracts the right answer from the `answer` field.",
        examples=["'#### (.+)'"],
    )
    drop_unanswered: bool = Field(
        False, description="Leave out rows whose answer is empty. Otherwise such a row is an error."
    )
    choices: Annotated[tuple[str, ...], OneOrMore] = Field(
        (),
        description=(
            "For multiple choice: the field that lists the options, or one field per option. In the prompt, "
            "`{choices}` shows them with letters."
        ),
    )
    id: str | None = Field(
        None, description="The field that holds an item's name. By default the name is a hash of its data."
    )
    cluster: str | None = Field(
        None,
        description="The field that groups items that are not independent, such as questions on one story.",
    )
    grader: str | None = Field(
        None,
        description=(
            "How a completion is scored: "
            f"{join_names((f'`{name}`' for name in BUILTIN_GRADER_NAMES), 9, 'or')}; or your own function, "
            "as `FILE.py:NAME` or `installed.module:NAME`. A built-in task has `first_word` by default."
        ),
        examples=["numeric"],
    )
    pattern: Verbatim | None = Field(
        None,
        description=(
            "A regular expression that finds the answer in a completion. A completion with no match counts "
            "as unparsed."
        ),
        examples=["'(?s)<answer>(.*?)</answer>'"],
    )
    full_marks: float = Field(
        1.0, gt=0, description="The value that your own grader returns for a right answer."
    )

    def fill_defaults(self, default_split: Split) -> None:
        """Fill in the defaults that depend on whether the task is for training or for an outcome."""
        self._set_default("chat", self.builtin is None)
        if self.builtin or self.dataset:
            self._set_default("split", "train" if self.holdout else default_split)
        if self.holdout:
            self._set_default("part", default_split)
        if self.builtin:
            self._set_default("grader", "first_word")
            self._set_default("items", default_item_count(self.builtin, self.builtin_split))

    @property
    def builtin_split(self) -> Split:
        """The split from which a built-in task's items are drawn."""
        return "train" if self.split == "train" else "test"

    @property
    def source(self) -> str:
        """The name of the built-in task, the file or the dataset that the items come from."""
        return self.builtin or self.file or self.dataset or ""

    def check(self, location: Location, needs_format: bool) -> Iterator[Problem]:
        """Find the fields that conflict with each other. ``location`` is the task's place in the protocol.

        ``needs_format`` is whether a placebo or a gate must know if an answer is in the required format.
        """
        if sum(source is not None for source in (self.builtin, self.file, self.dataset)) != 1:
            yield Problem(location, "Give one of `builtin`, `file` and `dataset`, as in `file: train.jsonl`.")
            return
        for name in self._inapplicable_fields():
            if getattr(self, name):
                fix = "To split a file, use `holdout: 0.2`." if name == "split" else "Remove it."
                yield Problem((*location, name), f"This does not apply to {self.source}. {fix}")
        if self.builtin and self.split not in get_args(Split) and not self.holdout:
            yield Problem((*location, "split"), "A built-in task has only the splits train and test.")
        if self.part and not self.holdout and not self.builtin:
            yield Problem((*location, "part"), "This chooses a side of `holdout`. Set `holdout` too.")
        if self.system and not self.chat:
            yield Problem(
                (*location, "system"), "A system prompt needs `chat: true`. Or put it in the prompt."
            )
        yield from self._check_grading(location, needs_format)

    def _inapplicable_fields(self) -> list[str]:
        """The fields that have no meaning for this task's source of items."""
        names: list[str] = []
        if self.dataset is None:
            names += ["config", "revision"]
        if self.builtin:
            names += _DATA_FIELDS
        if self.file and not may_have_splits(self.file):
            names.append("split")
        if not is_csv_or_tsv(self.file or ""):
            names.append("columns")
        return names

    def _check_grading(self, location: Location, needs_format: bool) -> Iterator[Problem]:
        has_user_grader = is_user_function(self.grader)
        if not has_user_grader and self.grader not in BUILTIN_GRADER_NAMES:
            cause = f"There is no grader {self.grader}." if self.grader else "Missing."
            yield Problem(
                (*location, "grader"),
                f"{cause} Use {join_names(BUILTIN_GRADER_NAMES, 9, 'or')}, or your own as rewards.py:name.",
            )
        elif self.builtin and self.grader in ("numeric", "choice", "boxed"):
            yield Problem(
                (*location, "grader"), "A built-in task's answers are words. Use first_word or last_word."
            )
        elif self.pattern is None and (self.grader == "regex" or (has_user_grader and needs_format)):
            yield Problem(
                (*location, "pattern"),
                "Missing. It says what an answer looks like, so that a gain in skill can be told apart from "
                "a gain in format. Add one such as `pattern: '(?s)<answer>(.*?)</answer>'`, or "
                "`pattern: '.+'` to accept any text.",
            )
        if self.full_marks != 1 and not has_user_grader:
            yield Problem(
                (*location, "full_marks"),
                "This applies only to your own grader. A built-in grader gives 1 for a right answer.",
            )
        for name in ("pattern", "answer_pattern"):
            try:
                re.compile(getattr(self, name) or "")
            except (re.error, OverflowError, RecursionError) as error:
                yield Problem(
                    (*location, name), f"This is not a regular expression: {error}. Put it in single quotes."
                )
