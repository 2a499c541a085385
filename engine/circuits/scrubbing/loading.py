"""Finds a hypothesis by its name or path, and parses it from YAML."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shamrun.engine.circuits.scrubbing.hypothesis import (
    EMPTY_HYPOTHESIS,
    OUTPUT_NODE,
    WHOLE_MODEL_HYPOTHESIS,
    Hypothesis,
    HypothesisNode,
)
from shamrun.engine.circuits.scrubbing.validation import find_hypothesis_problems
from shamrun.engine.core import UserError, decode_utf8, join_names
from shamrun.engine.protocol import MAX_YAML_CHARACTERS, Problem, read_yaml_document
from shamrun.engine.study import layout

_BASELINES = {"all": WHOLE_MODEL_HYPOTHESIS, "none": EMPTY_HYPOTHESIS}


def bundled_hypotheses() -> list[str]:
    """The names of the hypotheses that come with shamrun."""
    file_names = (entry.name for entry in files("shamrun.assets").iterdir())
    names = [name.removesuffix(".hypothesis.yaml") for name in file_names if ".hypothesis." in name]
    return [*_BASELINES, *sorted(names)]


def find_hypothesis(name: str, study: Path | None) -> Hypothesis:
    """Load a hypothesis from a file, from those saved in the study, or from the bundled ones."""
    if name in _BASELINES:
        return _BASELINES[name]
    paths = [Path(os.path.expanduser(name))]  # noqa: PTH111
    if study:
        paths.append(layout.hypothesis_file(study, name))
    for path in paths:
        if path.is_file():
            if path.stat().st_size > 4 * MAX_YAML_CHARACTERS:  # a character takes at most 4 bytes
                raise UserError(f"{path} is longer than {MAX_YAML_CHARACTERS:,} characters, the limit.")
            return parse_hypothesis(decode_utf8(path.read_bytes(), path), str(path))
    if name not in bundled_hypotheses():
        raise UserError(
            f"{name} is not a file, a saved hypothesis, or one of {join_names(bundled_hypotheses(), 9)}."
        )
    return parse_hypothesis((files("shamrun.assets") / f"{name}.hypothesis.yaml").read_text("utf-8"), name)


def parse_hypothesis(text: str, source: str) -> Hypothesis:
    """Parse and validate the YAML of a hypothesis. ``source`` names it in error messages."""
    document = read_yaml_document(text, source, "hypothesis")
    try:
        hypothesis = Hypothesis.model_validate(document.data)
    except ValidationError as error:
        problems = [Problem(detail["loc"], _explain_pydantic_error(detail)) for detail in error.errors()]
        raise document.error(problems) from None
    if problems := find_hypothesis_problems(hypothesis):
        raise document.error(problems)
    return hypothesis


def _explain_pydantic_error(detail: Any) -> str:
    location = detail["loc"]
    if detail["type"] == "extra_forbidden":
        model = HypothesisNode if len(location) > 1 else Hypothesis
        return f"Unknown key. Use one of {', '.join(model.model_fields)}."
    if location[0] == "edges":
        return f"Write each edge on its own line, as in `- movers -> {OUTPUT_NODE}`."
    if location == ("measure",):
        return "Write behaviour, for the logit difference on the task, or kl."
    if location == ("threshold",):
        return f"{detail['msg']}. Write 80% as 0.8."
    return f"{detail['msg']}."
