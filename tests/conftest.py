import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Tiny models gain nothing from threads, and the results below are those of the CPU.
os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", COLUMNS="200", HF_HUB_OFFLINE="1")
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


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
