import shutil
from contextlib import asynccontextmanager

import pytest

from shamrun.app.tui.state.session import HelperProcesses
from shamrun.engine.study.folder import Study
from support import fabricated
from support.pilots import open_workbench


@pytest.fixture(scope="session")
def results_process():
    """The helper process for results. It is slow to start and does not use the queue, so tests share it."""
    helper = HelperProcesses().results
    yield helper
    helper.close()


@pytest.fixture
def workbench(results_process, tmp_path, monkeypatch):
    """Opens a workbench on a study, a scores file or ``None``: ``async with workbench(study) as user``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)

    @asynccontextmanager
    async def open_on(study, size=(80, 24), run_at_once=False):
        helpers = HelperProcesses(results=results_process)
        try:
            source = Study.open(study.path) if isinstance(study, Study) else study
            async with open_workbench(source, helpers, size, run_at_once) as user:
                yield user
        finally:
            helpers.quick.close()

    return open_on


@pytest.fixture(scope="session")
def promoted_study(tmp_path_factory):
    """A finished study with made-up results. Tests share it, so one that writes takes ``study_copy``."""
    return fabricated.finished(tmp_path_factory.mktemp("made-up") / "story")


@pytest.fixture
def study_copy(promoted_study, tmp_path):
    """A copy of that study, which the test may change."""
    return Study.open(shutil.copytree(promoted_study.path, tmp_path / "story"))


@pytest.fixture
def paused_queue(queue):
    """A queue that accepts jobs and runs none."""
    queue.set_mode("paused")
    return queue
