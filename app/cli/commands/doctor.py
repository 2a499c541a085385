"""``shamrun doctor``, which checks the machine and the installation."""

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.console import JsonFlag, print_json, print_result


def doctor(json: JsonFlag = False) -> None:
    """Check this machine, and say how to fix any problem.

    Example: shamrun doctor
    """
    findings = list(engine.workflows.examine_machine())
    if json:
        print_json({"findings": [json_models.FindingJson.dump(finding) for finding in findings]})
        return
    for finding in findings:
        print_result(f"{finding.topic:<9} {finding.description}")
        if finding.fix:
            print_result(f"{'':<9} {finding.fix}", "yellow")
