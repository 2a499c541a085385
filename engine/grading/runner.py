"""The process in which a user's functions and the graders that can hang run, on its main thread.

Its standard input is a socket. It gets the frozen source first, and then one call at a time.
"""

import asyncio
import importlib
import json
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from shamrun.engine.grading.calling import CallError, RewardCaller
from shamrun.engine.tasks.graders import grade_item
from shamrun.engine.tasks.items import Item


class _Frozen(SourceLoader):
    """Serves the frozen source under its original paths, so that files beside it are still found."""

    def __init__(self, folder: Path, sources: dict[str, str]) -> None:
        self._texts = {str(folder / name): text for name, text in sources.items()}
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if file := self.get_filename(name):
            inner = [str(Path(file).parent)] if file.endswith("/__init__.py") else None
            return spec_from_file_location(name, file, loader=self, submodule_search_locations=inner)
        if path is None and PathFinder.find_spec(name):  # an installed package wins over a bare folder
            return None
        inside = f"{self._folder / name.replace('.', '/')}/"
        return (
            ModuleSpec(name, None, is_package=True)
            if any(f.startswith(inside) for f in self._texts)
            else None
        )

    def get_filename(self, fullname: str) -> str:
        stems = (self._folder / fullname.replace(".", "/"), self._folder / fullname)
        files = (f"{stem}{ending}" for stem in stems for ending in (".py", "/__init__.py"))
        return next((file for file in files if file in self._texts), "")

    def get_data(self, path: str) -> bytes:
        return self._texts[path].encode() if path in self._texts else Path(path).read_bytes()


def main() -> None:
    connection, loop = Connection(os.dup(0)), asyncio.new_event_loop()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    module, folder, callers = None, None, dict[str, RewardCaller]()
    while True:
        order = json.loads(connection.recv_bytes())
        try:
            result: Any = None
            if "module" in order:
                if "sources" in order:
                    folder = Path(order["folder"])
                    sys.meta_path.insert(0, _Frozen(folder, order["sources"]))
                    sys.modules.pop(order["module"].partition(".")[0], None)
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
                    result = callers[key].call(order["batch"], loop)
            reply = {"result": result}
        except BaseException as error:  # a function may even exit
            traceback.print_exc(limit=-3)
            reply = {"error": _explained(error, folder, order.get("batch"))}
        connection.send_bytes(json.dumps(reply).encode())


def _arguments_with_answer(caller: RewardCaller, batch: dict[str, Any], answer_field: str) -> dict[str, str]:
    """The completion and the answer as the function gets them, or nothing if it takes no answer."""
    arguments = caller.arguments_for(batch)
    if not (names := [name for name in caller.answer_parameters(answer_field) if name in arguments]):
        return {}
    shown = ["completions", *names] if "completions" in arguments else arguments
    return {name: f"{arguments[name]!r:.600}" for name in shown}


def _explained(error: BaseException, folder: Path | None, batch: dict[str, Any] | None) -> str:
    if isinstance(error, CallError):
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
