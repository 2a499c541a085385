"""How to start a process that runs a job as its submitter would have run it."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from shamrun import engine
from shamrun.engine.core import ENVIRONMENT_LOST, is_secret

# Only these settings are stored. The rest of the environment, with any secret in it, is kept in memory.
_STORED = re.compile(
    r"(PATH|TMPDIR|XDG_(CACHE|STATE)_HOME|SHAMRUN_(HOME|NO_SPEEDUPS))$|PYTHON|(LD|CUDA|CUBLAS|HF|OMP|GOMP|MALLOC|MKL|OPENBLAS|(PY)?TORCH|TRANSFORMERS|TRITON|VLLM)_"
)
_MAY_BE_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|AUTH|CREDENTIAL")
_BASIC = re.compile(r"HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|SSL_CERT_\w+|(?i:\w+_proxy)")
_PATHS = re.compile(r"(PATH|_HOME|_CACHE|DIR)$")


@dataclass(frozen=True)
class LaunchSettings:
    """Jobs with equal launches are compatible: one warm process can run them all."""

    python: str
    umask: int
    settings: dict[str, str]
    libraries: dict[str, str]
    """After an upgrade, a process that still holds the old code is no longer compatible."""
    gpu: str | None
    preload: str
    """The module that a process imports while it waits for its first job."""
    variables: str | None = None
    """The name under which ``environments`` keeps the submitter's other variables. The queue sets it."""

    @classmethod
    def here(cls, preload: str) -> "LaunchSettings":

        os.umask(umask := os.umask(0o077))
        gpu = card.uuid if (card := engine.core.machine.visible_gpu()) else None
        settings = {
            name: _anchored(name, value) for name, value in os.environ.items() if is_stored(name, value)
        }
        if "OMP_WAIT_POLICY" not in settings:
            # At OpenMP's default, idle threads spin so long that a job crawls whenever it shares its cores.
            settings.setdefault("GOMP_SPINCOUNT", "10000")
        # glibc would hand each freed tensor back to the kernel, and a tenth of the time goes in page faults.
        settings.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 * 1024**2))
        settings.setdefault("MALLOC_TRIM_THRESHOLD_", str(512 * 1024**2))
        # Looking a model up sets one of these. A launch must not depend on whether that has happened yet.
        settings |= engine.core.machine.PRIVATE | {"CUDA_VISIBLE_DEVICES": gpu or ""}
        return cls(sys.executable, umask, settings, engine.core.machine.libraries(), gpu, preload)

    @classmethod
    def from_json(cls, text: str) -> "LaunchSettings":
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    def environment(self, submitted: Mapping[str, str] | None) -> dict[str, str]:
        """A job's variables. If its submitter's are gone, it gets only those that any program needs."""
        if submitted is None:
            others = {name: value for name, value in os.environ.items() if _BASIC.fullmatch(name)}
            others[ENVIRONMENT_LOST] = "1"
        else:
            others = {name: value for name, value in submitted.items() if not is_stored(name, value)}
        return others | self.settings


def is_stored(name: str, value: str) -> bool:
    """Whether an environment variable is among a launch's settings, which are written to the disk."""
    return bool(_STORED.match(name)) and not (_MAY_BE_SECRET.search(name) or is_secret(name, value))


def _anchored(name: str, value: str) -> str:
    """Jobs do not run in the submitter's folder, which may be gone by then, so paths are made absolute."""
    if not _PATHS.search(name) or name == "PYTHONSAFEPATH":
        return value
    return os.pathsep.join(
        part and str(Path(part).expanduser().absolute()) for part in value.split(os.pathsep)
    )
