"""``shamrun doctor``."""

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.console import JsonFlag, show, show_json


def doctor(json: JsonFlag = False) -> None:
    """Say what this machine has and lacks, with the mend.

    Example: shamrun doctor
    """

    findings = list(engine.workflows.examine())
    if json:
        show_json({"findings": [json_models.FindingJson.dump(finding) for finding in findings]})
        return
    for finding in findings:
        show(f"{finding.topic:<9} {finding.found}")
        if finding.fix:
            show(f"{'':<9} {finding.fix}", "yellow")
