"""Regrading from the workbench."""

import tarfile
from pathlib import Path

from shamrun.engine.study.folder import Study
from shamrun.engine.study.regrading import has_older_grades
from support import studies


async def test_the_key_asks_for_a_reason_and_regrades_a_study_of_the_first_release(
    workbench, tmp_path, paused_queue
):
    with tarfile.open(Path(__file__).parents[2] / "formats/1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = Study.open(tmp_path / "study")
    async with workbench(old, (160, 48)) as user:
        await user.press("U")
        await user.gets_dialog("regrade")
        await user.answer("Amend", *"graders", "enter")
        await user.until(lambda: len(Study.open(old.path).versions) > len(old.versions))
        new = Study.open(old.path)
        await user.until(lambda: not studies.to_do(new))
    assert new.versions[-1].reason == "graders" and not has_older_grades(studies.inventory(new))
