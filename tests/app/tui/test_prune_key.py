"""Pruning from the workbench."""


async def test_the_key_asks_and_then_removes_the_intermediate_checkpoints(workbench, study):
    async with workbench(study) as user:
        await user.sees("promoted")
        await user.press("Z")
        await user.answer("Remove 21 saved checkpoints", "y")
        await user.sees("Removed 21 saved checkpoints")
    assert {path.name for path in study.path.glob("runs/*/*/*/step-*")} == {"step-16"}
