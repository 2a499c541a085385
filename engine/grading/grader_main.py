"""The process in which a user's functions and the graders that can hang run, on its main thread.

Its standard input is a socket. It gets the frozen source first, and then one call at a time.
"""

import asyncio
import importlib
import json
import random
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, connect_to_parent
from shamrun.engine.grading.calling import CallError, RewardCaller
from shamrun.engine.grading.frozen_imports import freeze_other_modules, serve_sources
from shamrun.engine.protocol import ModuleStore
from shamrun.engine.tasks import Item, grade_item


def main() -> None:
    connection, loop = connect_to_parent(), asyncio.new_event_loop()
    module, folder, callers = None, None, dict[str, RewardCaller]()
    while True:
        order = json.loads(connection.recv_bytes())
        try:
            result: Any = None
            if "module" in order:
                folder = Path(order["folder"]) if "folder" in order else None
                if "modules" in order:
                    _seed_generators(0)
                    _use_frozen_code(order, folder)
                module = importlib.import_module(order["module"])
            elif "item" in order:
                item = Item.model_validate(order["item"])
                result = grade_item(item, order["text"], order["finished"], order["starts_thinking"])
            else:
                if (key := json.dumps([order["function"], order["own_arguments"]])) not in callers:
                    callers[key] = RewardCaller(getattr(module, order["function"]), order["own_arguments"])
                if "answer_field" in order:
                    result = _arguments_with_answer(callers[key], order["batch"], order["answer_field"])
                else:
                    _seed_generators(order["seed"])
                    result = callers[key].call(order["batch"], loop)
            reply = {"result": result}
        except BaseException as error:  # a function may even exit
            traceback.print_exc(limit=-3)
            reply = {"error": _explained(error, folder, order.get("batch"))}
        connection.send_bytes(json.dumps(reply).encode())


def _use_frozen_code(order: dict[str, Any], folder: Path | None) -> None:
    known = {folder / name: text for name, text in order["sources"].items()} if folder else {}
    freeze_other_modules(ModuleStore(Path(order["modules"]), Path.cwd()), known)
    if folder:
        serve_sources(folder, order["sources"])
        sys.modules.pop(order["module"].partition(".")[0], None)


def _seed_generators(seed: int) -> None:
    """So a function that draws random numbers repeats, also in a run that was resumed."""
    import numpy as np  # a built-in grader does not need it

    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _arguments_with_answer(caller: RewardCaller, batch: dict[str, Any], answer_field: str) -> dict[str, str]:
    """The completion and the answer as the function gets them, or nothing if it takes no answer."""
    arguments = caller.arguments_for(batch)
    if not (names := [name for name in caller.answer_parameters(answer_field) if name in arguments]):
        return {}
    shown = ["completions", *names] if "completions" in arguments else arguments
    return {name: f"{arguments[name]!r:.600}" for name in shown}


def _explained(error: BaseException, folder: Path | None, batch: dict[str, Any] | None) -> str:
    if isinstance(error, CallError | UserError):
        return str(error)
    said = f"{type(error).__name__}: {error}"[:500]
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        frame
        for frame in frames
        if folder and Path(frame.filename).is_relative_to(folder) and "site-packages" not in frame.filename
    ]
    if theirs:
        said += f", at {Path(theirs[-1].filename).name} line {theirs[-1].lineno}"
    if isinstance(error, ModuleNotFoundError):
        return f"{said}. Install it for {sys.executable}"
    return f"{said}, given completions = [{batch['arguments']['completions'][0]!r:.200}]" if batch else said


if __name__ == "__main__":
    with suppress(EOFError):
        main()
