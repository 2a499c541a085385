import shutil
from contextlib import asynccontextmanager

import pytest

from shamrun.app.tui.app import Workbench
from shamrun.app.tui.state.session import Helpers
from shamrun.engine.study.folder import Study
from support import fabricated
from support.pilots import User


@pytest.fixture(scope="session")
def results_process():
    """It takes over a second to start and knows nothing of the queue, so all tests share it."""
    helper = Helpers().results
    yield helper
    helper.close()


@pytest.fixture
def workbench(results_process, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)

    @asynccontextmanager
    async def opened(study, size=(80, 24), run=False):
        helpers = Helpers(results=results_process)
        try:
            source = Study.open(study.path) if isinstance(study, Study) else study
            async with Workbench(source, helpers, run).run_test(size=size) as pilot:
                yield User(pilot)
                pilot.app.exit()  # run_test alone would take the widgets from under running workers
                await pilot.app._task
        finally:
            helpers.quick.close()

    return opened


@pytest.fixture(scope="session")
def made_up(tmp_path_factory):
    """A promoted study. Tests that write take ``copy``."""
    return fabricated.finished(tmp_path_factory.mktemp("made-up") / "story")


@pytest.fixture
def copy(made_up, tmp_path):
    return Study.open(shutil.copytree(made_up.path, tmp_path / "story"))


@pytest.fixture
def paused(queue):
    queue.set_mode("paused")
    return queue
