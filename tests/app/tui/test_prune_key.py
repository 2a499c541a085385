"""Pruning from the workbench."""


async def test_the_key_asks_and_then_removes_the_intermediate_checkpoints(workbench, study):
    async with workbench(study) as user:
        await user.until(lambda: user.verdict)
        await user.press("Z")
        await user.answer("Remove 21 ", "y")
        await user.gets_message("21 ")
    assert {path.name for path in study.path.glob("runs/*/*/*/step-*")} == {"step-16"}
