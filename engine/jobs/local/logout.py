"""Keeps the worker alive on systems where systemd ends a user's processes at logout."""

import os
import subprocess

LOGOUT_WARNING = "This system ends your processes at logout (KillUserProcesses), and would end the worker."
_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--collect"]
_MANAGER = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]


def command_prefix() -> list[str]:
    """The words to put before a command so that it runs outside the login session, where that is needed."""
    return _SCOPE if _kills_at_logout() and _ask([*_SCOPE, "true"]) is not None else []


def suggested_logout_fix() -> str | None:
    """What must be done for the worker to outlive a logout, if anything."""
    if not _kills_at_logout():
        return None
    if not command_prefix():
        return "Ask an administrator to add you to KillExcludeUsers in /etc/systemd/logind.conf."
    # The scope is under the user's service manager, which ends with the last session unless it lingers.
    if _ask(["loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value"]) != "yes":
        return "Run `loginctl enable-linger` once."
    return None


def _kills_at_logout() -> bool:
    return _ask(["busctl", "get-property", *_MANAGER, "KillUserProcesses"]) == "b true"


def _ask(command: list[str]) -> str | None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
