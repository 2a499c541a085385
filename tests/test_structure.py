"""The rules of the code's layout that import-linter cannot check."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {
    path.relative_to(ROOT): ast.parse(path.read_text("utf-8"))
    for top in ("app", "engine")
    for path in (ROOT / top).rglob("*.py")
}
PACKAGES = sorted(
    ".".join(["shamrun", *stub.parent.relative_to(ROOT).parts])
    for pattern in ("engine/*/__init__.pyi", "app/**/__init__.pyi")
    for stub in ROOT.glob(pattern)
)


def module_of(path):
    return ".".join(["shamrun", *path.with_suffix("").parts])


def package_of(module):
    return next((package for package in PACKAGES if f"{module}.".startswith(f"{package}.")), None)


def nodes(kind):
    return [
        (path, node) for path, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kind)
    ]


def test_a_package_is_imported_only_through_its_api():
    bypasses = [
        f"{path}: {node.module}.{alias.name}"
        for path, node in nodes(ast.ImportFrom)
        if (package := package_of(node.module)) not in (None, package_of(module_of(path)))
        for alias in node.names
        if node.module != package or alias.name not in importlib.import_module(package).__all__
    ]
    assert len(PACKAGES) > 15
    assert bypasses == []


@pytest.mark.parametrize("package", PACKAGES)
def test_every_name_of_an_api_exists(package):
    module = importlib.import_module(package)
    assert module.__all__ and all(hasattr(module, name) for name in module.__all__)


def test_a_lazy_use_of_a_package_keeps_to_the_layers():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = next(each["layers"] for each in contracts if each.get("containers") == ["shamrun.engine"])
    depth = {name: number for number, layer in enumerate(layers) for name in layer.split(" | ")}
    uses = {
        (path.parts[1], node.attr)
        for path, node in nodes(ast.Attribute)
        if path.parts[0] == "engine" and getattr(node.value, "id", None) == "engine" and node.attr in depth
    }
    assert uses
    assert [(user, used) for user, used in uses if user != used and depth[used] <= depth[user]] == []


def test_the_decision_rule_uses_nothing_that_touches_files():
    core = importlib.import_module("shamrun.engine.core")
    used = {
        getattr(getattr(core, alias.name), "__module__", "shamrun.engine.core.ids").rpartition(".")[2]
        for path, node in nodes(ast.ImportFrom)
        if path.parts[1] == "verdict" and node.module == core.__name__
        for alias in node.names
    }
    assert "errors" in used and used <= {"errors", "escaping", "ids", "text"}


def test_no_public_type_name_is_defined_twice():
    places = defaultdict(list)
    for path, tree in SOURCES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path))
            elif isinstance(node, ast.Assign) and re.fullmatch(
                r"[A-Z]+[a-z]\w*", name := ast.unparse(node.targets[0])
            ):
                places[name].append(str(path))
    assert {name: paths for name, paths in places.items() if len(paths) > 1 and name[0] != "_"} == {}


def imported_by(modules):
    script = f"import importlib, sys; [*map(importlib.import_module, {modules!r})]; print(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_only_a_job_imports_torch():
    outside_jobs = {"core", "grading", "jobs", "report", "study", "views", "workflows"}
    modules = [module_of(path) for path in SOURCES if path.parts[0] == "app" or path.parts[1] in outside_jobs]
    assert not imported_by(modules) & {"torch", "transformers", "vllm"}


@pytest.mark.parametrize(
    ("module", "slow"),
    [
        ("shamrun.app.cli.main", {"numpy", "pydantic", "rich", "textual"}),
        ("shamrun.app.tui.launch", {"matplotlib", "pandas", "scipy", "statsmodels"}),
        ("shamrun.engine.jobs.local.worker", {"numpy", "pydantic"}),
    ],
)
def test_what_must_start_quickly_imports_no_slow_library(module, slow):
    assert not imported_by([module]) & slow
