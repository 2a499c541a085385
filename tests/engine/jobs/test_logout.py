"""Keeping the worker alive at logout, with scripts in place of systemd's commands."""

import os

import pytest

from shamrun.engine.workflows.doctor import examine_machine


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(kills, lingers="no", scopes=True):
        scripts = {
            "busctl": f"echo b {kills}",
            "loginctl": f"echo {lingers}",
            "systemd-run": 'shift 4; SCOPE=own exec "$@"' if scopes else "exit 1",
        }
        for name, body in scripts.items():
            (folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("system", "scope", "fix"),
    [
        (("false",), None, None),
        (("true", "yes"), "own", None),
        (("true", "no"), "own", "loginctl enable-linger"),
        (("true", "yes", False), None, "KillExcludeUsers"),
    ],
)
def test_the_worker_leaves_a_session_that_would_kill_it_and_doctor_names_any_fix(
    dummy_jobs, systemd, system, scope, fix
):
    systemd(*system)
    dummy_jobs.add("a", "record_process")
    assert dummy_jobs.result("a")["environment"].get("SCOPE") == scope
    logout = next(finding for finding in examine_machine() if finding.topic == "Logout")
    if fix:
        assert fix in logout.fix
    else:
        assert logout.fix is None
