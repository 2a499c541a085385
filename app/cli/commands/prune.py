"""``shamrun prune``."""

from typing import Annotated

import typer

from shamrun import engine
from shamrun.app.cli.commands.studies import StudyPath
from shamrun.app.cli.console import JsonFlag, can_ask, say, show, show_json


def prune(
    path: StudyPath,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    json: JsonFlag = False,
) -> None:
    """Free the disk by removing the intermediate checkpoints of finished seeds. All scores stay.

    Example: shamrun prune my-study --dry-run
    """

    found = engine.study.pruning.plan_pruning(path)
    for remark in found.remarks:
        say(remark)
    if found.paths and not dry_run:
        if can_ask():
            typer.confirm(f"Remove {found.amount}?", abort=True, err=True)
        found = engine.study.pruning.prune(path)
    if json:
        paths = [str(each) for each in found.paths]
        show_json({"bytes": found.size, "paths": paths, "removed": not dry_run})
    elif found.paths:
        show(f"{'This would remove' if dry_run else 'Removed'} {found.amount}.")
    else:
        show("There is nothing to remove.")
