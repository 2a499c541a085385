"""``shamrun calibrate``, which measures the decision rule's error rates by simulation."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.console import JsonFlag, print_json, print_message, print_result

if TYPE_CHECKING:
    from shamrun.engine.power import calibration


def calibrate(
    experiments: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="How many studies to simulate per world.")
    ] = 2000,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The random seed of the simulation.")] = 0,
    json: JsonFlag = False,
) -> None:
    """Measure how often the decision rule is wrong, by simulation.

    Each row is a simulated world, in which the gain is known to be real or false. The columns give the
    percentage of studies that are promoted by two simpler rules, by shamrun's rule with 3 seeds, and by
    shamrun's rule with early stopping. The last two are each followed by the percentage rejected.

    Example: shamrun calibrate --experiments 200
    """
    print_line = print_message if json else print_result
    columns = [
        "World",
        "Truth",
        "Pre/post",
        "Literal rule",
        "3 seeds",
        "Rejected",
        f"Up to {engine.power.calibration.MAX_CALIBRATION_SEEDS}",
        "Rejected",
        "Seeds run",
    ]
    print_line(_markdown_row(columns))
    print_line(_markdown_row("---" for _ in columns))
    worlds = []
    for result in engine.power.calibration.calibrate(experiments, seed):
        worlds.append(json_models.CalibrationJson.dump(result) | {"by_seeds": {3: result.fixed.promoted}})
        print_line(_markdown_row(_cells(result)))
    if json:
        print_json({"experiments": experiments, "worlds": worlds})


def _cells(result: "calibration.WorldCalibration") -> list[str]:
    shares = [
        result.before_and_after,
        result.literal_rule,
        result.fixed.promoted,
        result.fixed.rejected,
        result.sequential.promoted,
        result.sequential.rejected,
    ]
    percentages = [f"{100 * share:.1f}" for share in shares]
    truth = "real" if result.is_real else "false"
    return [result.world, truth, *percentages, f"{result.sequential.seeds:.1f}"]


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
