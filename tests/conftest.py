import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Tiny models gain nothing from threads, and the results that the tests expect are those of the CPU.
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left with one at the end."""
    slow = {
        item.path for item in items if item.get_closest_marker("vllm") or item.get_closest_marker("simulated")
    }
    items.sort(key=lambda item: (item.path not in slow, "app" not in item.path.parts[-3:]))


def pytest_runtest_setup(item):
    from shamrun.engine import machine
    from simulated_gpu.cards import why_unavailable

    if item.get_closest_marker("slow") and item.config.option.markexpr not in ("slow", "gpu"):
        pytest.skip("takes minutes, so it needs -m slow")
    if item.get_closest_marker("simulated") and (cause := why_unavailable()):
        pytest.skip(cause)
    if item.get_closest_marker("gpu") and not machine.visible_gpu():
        pytest.skip("needs a CUDA card, and -m gpu")
    if item.get_closest_marker("vllm") and not machine.vllm_version():
        pytest.skip("needs the extra gpu")


@pytest.fixture(scope="session")
def pupil(tmp_path_factory):
    """The folder of a tiny model that GRPO really improves."""
    from support.models import save_pupil

    folder = tmp_path_factory.mktemp("pupil")
    save_pupil(folder)
    return folder


@pytest.fixture(scope="session")
def finished(pupil, tmp_path_factory):
    """A whole study of that model: three arms at three seeds. Tests that write take ``study``."""
    from support import studies

    return studies.finish(studies.frozen(tmp_path_factory.mktemp("finished"), pupil))


@pytest.fixture
def study(finished, tmp_path):
    from shamrun.engine.study.folder import Study

    return Study.open(shutil.copytree(finished.path, tmp_path / "study"))


@pytest.fixture(scope="session")
def reference():
    """Inputs with known answers, which are kept beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("the reference inputs are not beside the repository")
    return folder


@pytest.fixture(autouse=True)
def queue_at(tmp_path_factory, monkeypatch):
    """Keeps every test away from the user's own queue, and ends the processes that it started."""
    from shamrun.engine.queue.client import Queue
    from shamrun.engine.queue.home import Home
    from support.queues import power_off

    roots = [tmp_path_factory.mktemp("home")]
    monkeypatch.setenv("SHAMRUN_HOME", str(roots[0]))

    def move(root):
        roots.append(root)
        monkeypatch.setenv("SHAMRUN_HOME", str(root))
        return Queue()

    yield move
    for root in roots:
        for folder in root.glob("queue-*"):
            power_off(Home(folder))


@pytest.fixture
def queue():
    from shamrun.engine.queue.client import Queue

    return Queue()


@pytest.fixture
def bench(queue, tmp_path):
    from support.queues import Bench

    return Bench(queue, tmp_path)
