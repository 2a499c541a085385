"""The commands that read results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from shamrun import engine
from shamrun.app.cli import json_models, output
from shamrun.app.cli.console import (
    JsonFlag,
    MainFlag,
    MaxSeedsFlag,
    OnsetFlag,
    TargetFlag,
    ThresholdFlag,
    console,
    say,
    show,
    show_json,
)
from shamrun.engine.core import UserError, pluralize

SourcePath = Annotated[Path, typer.Argument(metavar="STUDY_OR_SCORES_FILE", show_default=False)]


def verdict(
    path: SourcePath,
    json: JsonFlag = False,
    brief: Annotated[
        bool, typer.Option("--brief", help="Leave out the figures that decide nothing.")
    ] = False,
    main: MainFlag = None,
    target: TargetFlag = None,
    threshold: ThresholdFlag = None,
    onset: OnsetFlag = None,
    max_seeds: MaxSeedsFlag = None,
) -> None:
    """Show the verdict, its summary and the four gates.

    Example: shamrun verdict my-study --json
    """

    judgement = engine.study.Judgement.of(
        engine.study.open_source(
            path, main=main, target=target, e_value_threshold=threshold, onset=onset, max_seeds=max_seeds
        )
    )
    if json:
        show_json(json_models.verdict_json(judgement))
    else:
        console().print(output.render_verdict(judgement, brief))


def report(
    path: SourcePath,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .html or .md file.")],
    figures: Annotated[
        Literal["svg", "pdf"] | None, typer.Option(help="Also save each figure, in the folder FILE-figures.")
    ] = None,
    main: MainFlag = None,
    target: TargetFlag = None,
    threshold: ThresholdFlag = None,
    onset: OnsetFlag = None,
    max_seeds: MaxSeedsFlag = None,
) -> None:
    """Write a report: one HTML file, or Markdown with its figures.

    Example: shamrun report my-study -o report.html --figures pdf
    """

    source = engine.study.open_source(
        path, main=main, target=target, e_value_threshold=threshold, onset=onset, max_seeds=max_seeds
    )
    folder = engine.report.write_report(source, output, [figures] if figures else [])
    show(f"Wrote {output}{f', with its figures in {folder}' if folder else ''}.")


def export(
    path: Annotated[Path, typer.Argument(metavar="STUDY", show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .csv or .csv.gz file.")],
) -> None:
    """Write the study's scores as a scores file.

    Example: shamrun export my-study -o scores.csv
    """

    show(
        f"Wrote {pluralize(engine.study.export_scores(engine.study.Study.open(path), output), 'row')} to {output}."
    )


def evalue(
    rr: Annotated[float | None, typer.Option(metavar="R", help="A risk ratio.")] = None,
    ci: Annotated[tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Its interval.")] = None,
    pre: Annotated[
        float | None, typer.Option(metavar="P", help="The rate before training, from 0 to 1.")
    ] = None,
    post: Annotated[float | None, typer.Option(metavar="P", help="The rate after training.")] = None,
    post_low: Annotated[float | None, typer.Option(metavar="P", help="The lower limit of that rate.")] = None,
    post_high: Annotated[
        float | None, typer.Option(metavar="P", help="Its upper limit, if the rate fell.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Compute E-values. They say how strong a hidden confounder would have to be.

    Example: shamrun evalue --pre 0.52 --post 0.61 --post-low 0.55
    """

    if rr is not None and (pre, post, post_low, post_high) == (None,) * 4:
        found = engine.verdict.from_ratio(rr, *(ci or ()))
    elif pre is not None and post is not None and (rr, ci) == (None, None):
        found = engine.verdict.from_rates(pre, post, post_low, post_high)
    else:
        raise UserError("Give either --rr R --ci LOW HIGH, or --pre P --post P --post-low P.")
    if json:
        show_json(json_models.EValuesJson.dump(found))
    else:
        show(f"Risk ratio                             {found.ratio:.2f}")
        show(f"E-value at the estimate                {found.point:.2f}")
        if found.limit is not None:
            show(f"E-value at the limit nearest the null  {found.limit:.2f}")
    if found.limit is None:
        flag = "--ci" if rr is not None else "--post-high" if found.ratio < 1 else "--post-low"
        say(f"For the E-value at the limit nearest the null, give {flag}.")
