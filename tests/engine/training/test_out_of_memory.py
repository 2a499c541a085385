"""A job that runs out of memory takes smaller batches by itself, and gets the same result."""

import pytest
import torch
from transformers import LlamaModel

from support import own, studies
from support.mishaps import ARMS, SHORT

EDITS = SHORT | {"runs": ARMS[:1], "training.kl_coefficient": 0.04}


def limit_memory(monkeypatch, tokens, error):
    forward = LlamaModel.forward

    def limited(self, input_ids=None, **others):
        if input_ids.numel() > tokens:
            raise error
        return forward(self, input_ids=input_ids, **others)

    monkeypatch.setattr(LlamaModel, "forward", limited)


@pytest.mark.parametrize(
    "error", [RuntimeError("DefaultCPUAllocator: can't allocate memory"), torch.OutOfMemoryError("CUDA")]
)
def test_sampling_and_both_kinds_of_pass_shrink_until_they_fit(
    tiny_model, tmp_path, monkeypatch, caplog, error
):
    roomy = studies.finish(own.frozen(tmp_path / "roomy", tiny_model, edits=EDITS))
    limit_memory(monkeypatch, 30, error)
    caplog.set_level("INFO")
    cramped = studies.finish(own.frozen(tmp_path / "cramped", tiny_model, edits=EDITS))
    assert "are now generated at once" in caplog.text and "A pass now takes" in caplog.text
    assert studies.scores(cramped).equals(studies.scores(roomy))
    ours, theirs = (next(iter(studies.inventory(s).attempts.values())).log() for s in (cramped, roomy))
    assert [step.grad_norm for step in ours] == pytest.approx([step.grad_norm for step in theirs], rel=1e-3)


def test_what_cannot_fit_is_still_an_error(tiny_model, tmp_path, monkeypatch):
    limit_memory(monkeypatch, 2, MemoryError())
    with pytest.raises(MemoryError):
        studies.finish(own.frozen(tmp_path, tiny_model, edits=EDITS))


def test_micro_batch_is_part_of_the_design_only_where_it_changes_the_loss(study):
    study = studies.amend(study, {"training.micro_batch": 16}, reason=None)
    assert studies.to_do(study) == []
    study = studies.amend(study, {"training.trl.loss_type": "bnpo"})
    studies.edit(study, {"training.micro_batch": 8})
    with pytest.raises(ValueError, match="Record the change with --amend"):
        study.freeze(study.propose())
