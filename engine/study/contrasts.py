"""Compares main with each of a study's comparators."""

from shamrun.engine.core import MAIN, TARGET, join_names, pluralize
from shamrun.engine.protocol import describe_differences
from shamrun.engine.study.folder import Study
from shamrun.engine.study.invariants import find_mismatches
from shamrun.engine.study.inventory import Inventory
from shamrun.engine.study.registration import late_versions
from shamrun.engine.study.results import outcome_of_finished_runs
from shamrun.engine.verdict import (
    MIN_SEEDS,
    Contrast,
    ContrastResult,
    Interval,
    compare_methods,
    contrast_level,
    describe_contrast,
)


def judge_contrasts(study: Study, inventory: Inventory) -> tuple[Contrast, ...]:
    """The comparison of main with each comparator. ``inventory`` must have all of the study's arms."""
    if not study.protocol.comparators:
        return ()
    pre_registered = not late_versions(study, inventory, for_comparators=True)
    return tuple(_judge(study, inventory, arm, pre_registered) for arm in study.protocol.comparators)


def inventory_for_contrast(study: Study, inventory: Inventory, comparator: str) -> Inventory:
    """The runs that a comparison reads. A sequential design stops at the first look that settles it."""
    seeds = study.protocol.seeds
    if study.protocol.design.stop_early:
        for count in range(MIN_SEEDS, len(seeds)):
            so_far = inventory.of_comparison(comparator, seeds[:count])
            if not so_far.is_complete() or _compare(study, so_far, comparator)[0] != "inconclusive":
                return so_far
    return inventory.of_comparison(comparator, seeds)


def _compare(study: Study, pair: Inventory, comparator: str) -> tuple[ContrastResult, Interval]:
    protocol = study.protocol
    max_seeds = len(protocol.seeds) if protocol.design.stop_early else None
    level = contrast_level(len(protocol.comparators), max_seeds)
    target = outcome_of_finished_runs(study, pair, TARGET)
    return compare_methods(target, comparator, level, protocol.decision.margin)


def _judge(study: Study, inventory: Inventory, comparator: str, pre_registered: bool) -> Contrast:
    pair = inventory_for_contrast(study, inventory, comparator)
    finished = pair.finished_runs()
    margin = study.protocol.decision.margin
    result: ContrastResult = "inconclusive"
    interval = None
    if {run.arm for run in finished} == {MAIN, comparator}:
        result, interval = _compare(study, pair, comparator)
    seeds = sum(run.arm == comparator for run in finished)

    if interval is None or not pair.is_complete():
        unfinished = join_names(run for run in pair.run_ids if run not in finished)
        result, finding = "inconclusive", f"The comparison with {comparator} still needs {unfinished}."
    elif mismatches := find_mismatches(pair):
        result = "inconclusive"
        finding = (
            f"Main and {comparator} are not comparable: {mismatches[0]}. Use `shamrun run --redo-stale`."
        )
    else:
        finding = describe_contrast(comparator, result, interval, margin)
        if seeds < MIN_SEEDS:
            finding += f" It has {pluralize(seeds, 'seed')}, and a result needs {MIN_SEEDS}."
        if diverged := pair.diverged():
            finding += f" {join_names(diverged)} diverged, which counts as a score of 0."
    return Contrast(
        arm=comparator,
        result=result,
        finding=finding,
        differences=tuple(describe_differences(study.protocol, comparator)),
        margin=margin,
        final=pair.is_complete(),
        seeds=seeds,
        interval=interval,
        pre_registered=pre_registered,
    )
