"""Runs one analysis request with its instrument, and stores the result."""

import shutil

from shamrun.engine.circuits.request import AnalysisRequest, ResultT
from shamrun.engine.circuits.runtime.checkpoints import load_hooked_model, load_model_weights
from shamrun.engine.circuits.runtime.patch_runner import PatchRunner
from shamrun.engine.circuits.storage import AnalysisJob, save_result, scratch_folder
from shamrun.engine.core import Progress


def run_analysis(request: AnalysisRequest[ResultT], progress: Progress) -> ResultT:
    """The request's result. It is computed and stored, unless an up-to-date one is stored already."""
    stored = request.result()
    if stored and not request.is_outdated(stored):
        return stored
    for prerequisite in request.prerequisites():
        run_analysis(prerequisite, progress)

    study, key = request.model.study, request.key()
    job: PatchRunner | AnalysisJob
    if request.instrument.uses_hooks:
        model_ref = request.model_to_load.ref()
        hooked_model = load_hooked_model(model_ref)
        hooked_model.swap_weights(load_model_weights(model_ref, model_ref, hooked_model))
        job = PatchRunner(hooked_model, progress, scratch_folder(study, key))
    else:
        job = AnalysisJob(progress, scratch_folder(study, key))
    result: ResultT = request.instrument.run_function()(request, job)
    save_result(study, key, result)
    shutil.rmtree(scratch_folder(study, key), ignore_errors=True)
    return result
