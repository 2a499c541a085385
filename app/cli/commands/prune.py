"""``shamrun prune``, which removes intermediate checkpoints."""

from typing import Annotated

import typer

from shamrun import engine
from shamrun.app.cli.commands.studies import StudyPath
from shamrun.app.cli.console import JsonFlag, can_prompt, print_json, print_message, print_result


def prune(
    path: StudyPath,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    json: JsonFlag = False,
) -> None:
    """Free disk space by removing intermediate checkpoints.

    Only finished seeds are pruned. No scores are removed.

    Example: shamrun prune my-study --dry-run
    """
    plan = engine.study.pruning.plan_pruning(path)
    for remark in plan.remarks:
        print_message(remark)
    if plan.paths and not dry_run:
        if can_prompt():
            typer.confirm(f"Remove {plan.amount}?", abort=True, err=True)
        plan = engine.study.pruning.prune(path)
    if json:
        paths = [str(checkpoint) for checkpoint in plan.paths]
        print_json({"bytes": plan.size, "paths": paths, "removed": not dry_run})
    elif plan.paths:
        verb = "This would remove" if dry_run else "Removed"
        print_result(f"{verb} {plan.amount}.")
    else:
        print_result("There is nothing to remove.")
