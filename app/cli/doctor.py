"""``shamrun doctor``."""

from shamrun.app.cli.console import JsonFlag, show, show_json


def doctor(json: JsonFlag = False) -> None:
    """Say what this machine has and lacks, with the mend.

    Example: shamrun doctor
    """
    from shamrun.engine.doctor import examine

    findings = list(examine())
    if json:
        show_json({"findings": [vars(finding) for finding in findings]})
        return
    for finding in findings:
        show(f"{finding.topic:<9} {finding.found}")
        if finding.mend:
            show(f"{'':<9} {finding.mend}", "yellow")
