"""The sequential design: a look after each seed, in the order that was frozen, until the verdict is final."""

from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.results import whole_scores
from shamrun.engine.study.stopping import note_stop
from shamrun.engine.verdict import RuleSettings, take_look


def design_of(inventory: Inventory) -> RuleSettings:
    """What the rule is told about a study."""
    protocol = inventory.pinned.protocol
    return RuleSettings(
        protocol.decision.e_value_threshold,
        protocol.design.onset,
        len(protocol.seeds) if protocol.design.stop_early else None,
        inventory.diverged(),
        inventory.unchanged_arms(),
    )


def inventory_for_verdict(study: Study, inventory: Inventory) -> Inventory:
    """The seeds up to the first look that is final, or that still lacks results."""
    seeds = study.protocol.seeds
    for count in range(2, len(seeds)) if study.protocol.design.stop_early else ():
        so_far = inventory.of_seeds(seeds[:count])
        if (
            not so_far.is_complete()
            or take_look(whole_scores(study, so_far), design_of(so_far)).decision != "another seed"
        ):
            return so_far
    return inventory.of_seeds(seeds)


def stop_if_final(study: Study) -> bool:
    """Take the looks that are due. If one is final before the last seed, record that, and return true."""
    if not study.protocol.design.stop_early:
        return False
    inventory = take_inventory(study.path, study.pinned)
    if inventory.seeds != study.protocol.seeds:
        return True
    found = inventory_for_verdict(study, inventory)
    if stops := found.seeds != study.protocol.seeds and found.is_complete():
        note_stop(study.path, study.pinned, found.seeds, found.results)
    return stops
