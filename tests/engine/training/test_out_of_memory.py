"""A job that runs out of memory takes smaller batches by itself, and gets the same result."""

import pytest
import torch
from transformers import LlamaModel

from support import custom_studies, studies
from support.mishaps import ARMS, SHORT_STUDY

EDITS = SHORT_STUDY | {"runs": ARMS[:1], "training.kl_coefficient": 0.04}


def limit_memory(monkeypatch, tokens, error):
    forward = LlamaModel.forward

    def limited_forward(self, input_ids=None, **others):
        if input_ids.numel() > tokens:
            raise error
        return forward(self, input_ids=input_ids, **others)

    monkeypatch.setattr(LlamaModel, "forward", limited_forward)


@pytest.mark.parametrize(
    "error", [RuntimeError("DefaultCPUAllocator: can't allocate memory"), torch.OutOfMemoryError("CUDA")]
)
def test_sampling_and_both_kinds_of_pass_shrink_until_they_fit(
    tiny_model, tmp_path, monkeypatch, caplog, error
):
    unlimited = studies.finish(custom_studies.frozen(tmp_path / "roomy", tiny_model, edits=EDITS))
    limit_memory(monkeypatch, 30, error)
    caplog.set_level("INFO")
    limited_study = studies.finish(custom_studies.frozen(tmp_path / "cramped", tiny_model, edits=EDITS))
    shrunk_in = {record.funcName for record in caplog.records if "Out of memory" in record.getMessage()}
    assert {"generate_completions", "try_halve_rows"} <= shrunk_in
    assert studies.scores(limited_study).equals(studies.scores(unlimited))
    limited_log, unlimited_log = (
        next(iter(studies.inventory(study).attempts.values())).log() for study in (limited_study, unlimited)
    )
    assert [step.grad_norm for step in limited_log] == pytest.approx(
        [step.grad_norm for step in unlimited_log], rel=1e-3
    )


def test_work_that_cannot_fit_is_still_an_error(tiny_model, tmp_path, monkeypatch):
    limit_memory(monkeypatch, 2, MemoryError())
    with pytest.raises(MemoryError):
        studies.finish(custom_studies.frozen(tmp_path, tiny_model, edits=EDITS))


def test_micro_batch_is_part_of_the_design_only_where_it_changes_the_loss(study):
    study = studies.amend(study, {"training.micro_batch": 16}, reason=None)
    assert studies.to_do(study) == []
    study = studies.amend(study, {"training.trl.loss_type": "bnpo"})
    studies.edit(study, {"training.micro_batch": 8})
    with pytest.raises(ValueError, match="--amend"):
        study.freeze(study.propose())
