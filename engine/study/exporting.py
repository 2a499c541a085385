"""Writes a study's scores as a scores file, with all that its verdict needs."""

from pathlib import Path

import pandas as pd

from shamrun.engine.core import UserError
from shamrun.engine.scores import header_of, require_scores_name, write_scores
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.judging import judge_study
from shamrun.engine.study.results import Scoring
from shamrun.engine.study.sequential import design_of
from shamrun.engine.verdict import COLUMNS, STUDY_COLUMN, ExportedBlocker, FromStudy, reads_as_no_value


def export_scores(study: Study, path: Path) -> int:
    """Write a row for each answer, and return how many there are."""
    require_scores_name(path)
    if path.exists() and path.stat().st_size and not _is_export(path):
        raise UserError(f"{path} exists and is not an export, so it was left alone. Choose another name.")
    inventory = take_inventory(study.path, study.pinned)
    if not inventory.results:
        raise UserError(f"The study in {study.path} has no scores yet. `shamrun run` makes them.")
    scorings = {outcome: Scoring(study, outcome) for outcome in study.pinned.outcome_items}
    clusters = {name: dict(zip(each.ids, each.clusters, strict=True)) for name, each in scorings.items()}
    names = {(outcome, name) for outcome, of_items in clusters.items() for name in of_items.values() if name}
    facts, blocks = _facts(study, inventory, names).model_dump_json(), []
    needed = (
        item
        for item in inventory.results.items()
        if item[0].run in inventory.run_ids or inventory.is_whole(item[0].run)
    )
    for cell, result in needed:
        rows = scorings[cell.outcome].answers(result)
        rows = rows.assign(**cell.run._asdict(), step=cell.step, outcome=cell.outcome)
        rows["cluster"] = rows["item"].map(clusters[cell.outcome])
        rows[STUDY_COLUMN] = [facts, *[""] * (len(rows) - 1)]
        blocks.append(rows)
    is_used = {"cluster": bool(names), "sample": study.protocol.decoding.samples > 1}
    columns = [*COLUMNS, *filter(is_used.get, is_used), "status", STUDY_COLUMN]
    write_scores(table := pd.concat(blocks, ignore_index=True)[columns], path)
    return len(table)


def _is_export(path: Path) -> bool:
    """Whether it has an export's columns and no others, such as notes that the user has added."""
    header = header_of(path)
    return STUDY_COLUMN in header and set(header) <= {*COLUMNS, "cluster", "sample", "status", STUDY_COLUMN}


def _facts(study: Study, inventory: Inventory, clusters: set[tuple[str, str]]) -> FromStudy:
    verdict, facts = judge_study(study)
    design = design_of(inventory.of_seeds(facts.seeds))
    notes = [*verdict.notes, *facts.environments]
    if facts.faults and facts.faults.in_evals:
        notes.append(
            "Answers with the status fault could not be graded, and stand at the mean of the others."
        )
    return FromStudy(
        blockers=[ExportedBlocker.of(blocker) for blocker in verdict.blockers],
        unread=[run for run in inventory.attempts if run.seed not in facts.seeds],
        diverged=[*design.diverged.items()],
        unchanged_arms=[*design.unchanged],
        max_seeds=design.max_seeds,
        pre_registered=facts.pre_registered,
        e_value_threshold=study.protocol.decision.e_value_threshold,
        onset=study.protocol.design.onset,
        literal_clusters={outcome: name for outcome, name in sorted(clusters) if reads_as_no_value(name)},
        notes=notes,
    )
