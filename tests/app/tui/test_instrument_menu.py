"""An instrument from the registry is in the workbench's menu and has a command, with no code of its own."""

import json

from support.commands import shamrun


async def test_the_logit_lens_runs_from_the_menu_and_its_command_finds_the_result(workbench, study, queue):
    async with workbench(study) as user:
        await user.press("6")
        await user.until(lambda: user.session.results)
        await user.press("i")
        await user.answer("logit-lens", "1")
        await user.until(lambda: user.dialog, 120)
        (result,) = json.loads(shamrun("logit-lens", study.path, "--json").stdout)["results"]
        await user.sees(f"{result['layers'][-1]['logit_difference']:+.2f}")
    assert [job.title for job in queue.listing().jobs] == ["logit-lens main/0 step 16"]
