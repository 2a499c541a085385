"""``shamrun calibrate``."""

from typing import Annotated

import typer

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.console import JsonFlag, say, show, show_json


def calibrate(
    experiments: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="For each cell.")] = 2000,
    seed: Annotated[int, typer.Option(min=0, metavar="N")] = 0,
    json: JsonFlag = False,
) -> None:
    """Measure how often the rule promotes and rejects in simulated worlds, beside two simpler rules.

    Example: shamrun calibrate --experiments 200
    """

    write, rows = say if json else show, []
    most = engine.power.calibration.MOST_SEEDS
    columns = [
        "World",
        "Truth",
        "Pre/post",
        "Literal rule",
        "3 seeds",
        "Rejected",
        f"Up to {most}",
        "Rejected",
        "Seeds run",
    ]
    write(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    for rates in engine.power.calibration.calibrate(experiments, seed):
        rows.append(json_models.CalibrationJson.dump(rates) | {"by_seeds": {3: rates.fixed.promoted}})
        shares = [rates.before_and_after, rates.literal_rule]
        shares += [
            share for each in (rates.fixed, rates.sequential) for share in (each.promoted, each.rejected)
        ]
        cells = [
            rates.world,
            "real" if rates.is_real else "false",
            *(f"{100 * share:.1f}" for share in shares),
        ]
        write(f"| {' | '.join(cells)} | {rates.sequential.seeds:.1f} |")
    if json:
        show_json({"experiments": experiments, "worlds": rows})
