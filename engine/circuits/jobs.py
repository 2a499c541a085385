"""The function that the queue calls for an inquiry. Importing this imports torch and TransformerLens."""

import logging
import shutil
import time
from functools import partial
from typing import Annotated

from pydantic import Field, TypeAdapter

from shamrun.engine.circuits import history, results
from shamrun.engine.circuits.checkpoints import lens_for, weights_of
from shamrun.engine.circuits.discovery import discover
from shamrun.engine.circuits.inquiries import DivergedError, Inquiry, Mediation
from shamrun.engine.circuits.mediation import mediate
from shamrun.engine.circuits.patching import patch
from shamrun.engine.circuits.results import Discovered, Mediated, Patched, Scrubbed
from shamrun.engine.circuits.scrub import scrub
from shamrun.engine.circuits.sweeper import Sweeper
from shamrun.engine.progress import Progress
from shamrun.engine.study.folder import Study

_LOG = logging.getLogger(__name__)


def execute(progress: Progress, inquiry: str) -> None:
    began = time.monotonic()
    try:
        answer(TypeAdapter(Annotated[Inquiry, Field(discriminator="kind")]).validate_json(inquiry), progress)
    except DivergedError as error:  # it was queued before the run was trained
        _LOG.warning(f"There is nothing to analyse. {error}")
    _LOG.info(f"It took {time.monotonic() - began:.1f} s.")


def answer(inquiry: Inquiry, progress: Progress) -> Patched | Mediated | Scrubbed | Discovered:
    if kept := inquiry.result():
        return kept
    if inquiry.kind == "mediate" and inquiry.placebo:
        answer(inquiry.of_main(), progress)
    study, key = inquiry.model.study, inquiry.key()
    base = (inquiry.base if inquiry.kind == "mediate" else inquiry.model).subject()
    lens = lens_for(base)
    lens.swap(weights_of(base, base, lens))
    sweeper = Sweeper(lens, progress, results.scratch(study, key))
    found: Patched | Mediated | Scrubbed | Discovered
    match inquiry.kind:
        case "patch":
            found = patch(sweeper, inquiry, partial(results.keep, study, key))
        case "mediate":
            found = _mediate(sweeper, inquiry)
        case "scrub":
            found = scrub(lens, inquiry, progress)
        case "discover":
            found = discover(sweeper, inquiry)
    if study:
        Study(study, ()).require_in_place()
    if inquiry.kind == "scrub" and isinstance(found, Scrubbed):
        history.add(inquiry, found)
    results.keep(study, key, found)
    shutil.rmtree(results.scratch(study, key), ignore_errors=True)
    return found


def _mediate(sweeper: Sweeper, inquiry: Mediation) -> Mediated:
    base = sweeper.lens.weights
    donor = weights_of((inquiry.placebo or inquiry.model).subject(), inquiry.base.subject(), sweeper.lens)
    main = inquiry.of_main().result() if inquiry.placebo else None
    return mediate(sweeper, inquiry.cases(), inquiry.is_chat, base, donor, main)
