"""Keeps the worker alive on systems where systemd ends a user's processes at logout."""

import os
import subprocess

LOGOUT_WARNING = "This system ends your processes at logout (KillUserProcesses), and would end the worker."
_RUN_IN_OWN_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--collect"]
_LOGIN_MANAGER = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]


def command_prefix() -> list[str]:
    """The words to put before a command so that it runs outside the login session, where that is needed."""
    if _kills_at_logout() and _output_of([*_RUN_IN_OWN_SCOPE, "true"]) is not None:
        return _RUN_IN_OWN_SCOPE
    return []


def suggested_logout_fix() -> str | None:
    """What must be completed for the worker to outlive a logout, if anything."""
    if not _kills_at_logout():
        return None
    if not command_prefix():
        return "Ask an administrator to add you to KillExcludeUsers in /etc/systemd/logind.conf."
    # The scope is under the user's service manager, which ends with the last session unless it lingers.
    if _output_of(["loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value"]) != "yes":
        return "Run `loginctl enable-linger` once."
    return None


def _kills_at_logout() -> bool:
    return _output_of(["busctl", "get-property", *_LOGIN_MANAGER, "KillUserProcesses"]) == "b true"


def _output_of(command: list[str]) -> str | None:
    """Run a command and return its output, or ``None`` if it is missing or fails."""
    try:
        completed = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return completed.stdout.strip()
