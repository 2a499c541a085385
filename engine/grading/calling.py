"""Calls a user's reward function in the way that it was written for: TRL's, or verl's."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from types import CodeType, SimpleNamespace
from typing import Any

_ANSWER_NAMES = ("answer", "solution", "ground_truth")
"""A required parameter with one of these names gets the task's answer, if the data has no such field."""
_OF_VERL = ("data_source", "ground_truth", "extra_info")


class CallError(TypeError):
    """The function cannot be called with what there is. The message says what it needs."""


class RewardCaller:
    """One of the user's functions, with the protocol's arguments for it."""

    def __init__(self, function: Callable[..., Any], arguments: dict[str, Any] | None) -> None:
        parameters = _parameters(function)
        is_reward = bool(
            parameters.keys() & {"prompts", "completions", "completion_ids", "ground_truth", "solution_str"}
        )
        is_unknown = not parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if arguments is not None and not is_reward:
            function = function(**arguments)
            if not callable(function):
                raise CallError(
                    f"given its arguments, it must return a reward function, not {function!r:.60}"
                )
        elif arguments:
            function = partial(function, **arguments)
        elif inspect.isclass(function) or not (is_reward or is_unknown):
            raise CallError(
                f"it takes {', '.join(parameters) or 'nothing'}, and no `completions`. If it makes a reward "
                "function, give it `arguments`, or `arguments: {}`"
            )
        self._function, self._parameters = function, _parameters(function)
        self._is_verls = "completions" not in self._parameters and bool(
            self._parameters.keys() & {"ground_truth", "solution_str"}
        )

    def answer_parameters(self, answer_field: str) -> list[str]:
        """The arguments through which it gets the answer, by its signature or by a name in its code."""
        names = {answer_field, f"uncut_{answer_field}", *_ANSWER_NAMES}
        code = getattr(inspect.unwrap(getattr(self._function, "func", self._function)), "__code__", None)
        constants = _constants(code) if code else set()
        looked_up = {name for name in (answer_field, f"uncut_{answer_field}") if name in constants}
        return sorted(names & self._parameters.keys() | looked_up)

    def call(self, batch: dict[str, Any], loop: asyncio.AbstractEventLoop) -> list[float | None]:
        """A value for each completion. ``batch`` has TRL's arguments, and also the texts and answers."""

        def awaited(result: Any) -> Any:
            return loop.run_until_complete(result) if inspect.isawaitable(result) else result

        if self._is_verls:
            results = [
                awaited(self._function(**self.arguments_for(batch, k))) for k in range(len(batch["texts"]))
            ]
            values = [result["score"] if isinstance(result, dict) else result for result in results]
        else:
            arguments = self.arguments_for(batch)
            arguments["trainer_state"] = SimpleNamespace(**arguments["trainer_state"])
            arguments |= dict.fromkeys(("log_extra", "log_metric"), lambda *_, **__: None)
            try:
                inspect.signature(self._function).bind(**arguments)
            except TypeError as error:
                raise CallError(f"{error}. It needs **kwargs, and is given {', '.join(arguments)}") from None
            values = awaited(self._function(**arguments))
        if not hasattr(values, "__len__") or len(values) != len(batch["texts"]):
            raise ValueError(f"it must return a list with a number for each completion, not {values!r:.80}")
        return [None if value is None else float(value) for value in values]

    def arguments_for(self, batch: dict[str, Any], row: int = 0) -> dict[str, Any]:
        """TRL's arguments for the whole batch, or verl's for one row of it."""
        required = [
            name
            for name, each in self._parameters.items()
            if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        arguments: dict[str, Any] = batch["arguments"]
        if not self._is_verls:
            has_answers = any(answer is not None for answer in batch["answers"])
            return {
                name: batch["answers"] for name in required if name in _ANSWER_NAMES and has_answers
            } | arguments
        given = {name: values[row] for name, values in arguments.items() if isinstance(values, list)}
        given = {"data_source": None, "extra_info": {}} | given | {"ground_truth": batch["answers"][row]}
        text = next((name for name in required if name not in _OF_VERL and name not in given), "solution_str")
        given[text] = batch["texts"][row]
        wanted = {*required, text, *(name for name in _OF_VERL if name in self._parameters)}
        if lacking := sorted(wanted - given.keys()):
            raise CallError(
                f"it needs {', '.join(lacking)}, which the data lacks. Give that under `arguments`"
            )
        return {name: value for name, value in given.items() if name in wanted}


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def _constants(code: CodeType) -> set[object]:
    inner = (_constants(each) for each in code.co_consts if isinstance(each, CodeType))
    return {each for each in code.co_consts if isinstance(each, str)}.union(*inner)
