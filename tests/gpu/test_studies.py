"""A whole study through the real queue, on each simulated card and, with ``-m gpu``, on the real one."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from shamrun.engine.core.ids import RunId
from shamrun.engine.model import adapters
from shamrun.engine.model.loading import load, look_up
from shamrun.engine.study.folder import Study
from shamrun.engine.study.records import BASE
from support import studies
from support.devices import REAL, case, device, tiny_study

MAIN = RunId("main", 0)
CASES = [
    case("rtx4080", "vllm"),
    case("rtx4080", "transformers"),
    case("t4", "vllm", is_slow=True),
    case("t4", "transformers"),
    case("h100", "transformers"),
    case("unified", "transformers"),
    case(REAL, "transformers"),
    case(REAL, "vllm"),
]


@pytest.fixture(scope="module", params=CASES)
def done(request, tmp_path_factory):
    (card, backend), folder = request.param, tmp_path_factory.mktemp("device")
    path = tiny_study(folder, backend).path
    with device(card, folder / "home") as here:
        verdict = here.json("run", path)
        study = Study.open(path)
        yield SimpleNamespace(
            card=card,
            backend=backend,
            device=here,
            study=study,
            verdict=verdict,
            found=studies.inventory(study),
        )


def test_every_job_runs_on_the_card_in_16_bits_and_the_invariants_agree(done):
    assert studies.to_do(done.study) == [] and done.verdict["invariants"] == "agree"
    recorded = done.found.attempts[MAIN].record.segments[0].invariants
    assert not recorded["device"].startswith("CPU") and recorded["backend"].startswith(done.backend)
    assert recorded["dtype"] in {"t4": ["float16"], REAL: ["float16", "bfloat16"]}.get(
        done.card, ["bfloat16"]
    )


def test_each_arm_learns_for_itself_and_one_with_no_signal_does_not_move(done):
    main, shuffled, constant = (attempt.record.weights[2] for attempt in done.found.attempts.values())
    assert main != shuffled != BASE != main and constant == BASE
    first, second = done.found.attempts[MAIN].log()
    assert first.grad_norm > 0 and first.kl == 0 < second.kl


def test_vllm_samples_from_the_weights_that_are_trained(done):
    """The second step's rollouts come from an adapter, through CUDA graphs, beside those of other arms."""
    gaps = [step.sampler_gap for step in done.found.attempts[MAIN].log()]
    assert all(0 < gap < 0.05 for gap in gaps) if done.backend == "vllm" else gaps == [None, None]


def test_the_stored_answers_are_the_likeliest_ones_under_float32_on_the_cpu(done, monkeypatch):
    """Rounding may choose among tokens that are nearly tied, so a few answers may differ."""
    from shamrun.engine.model.backends.samplers import Transformers
    from shamrun.engine.model.backends.transformers_generation import Sampling

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    study, pretrained = done.study, look_up(done.study)
    sampler, items = (
        Transformers(study, pretrained, load(study, pretrained)),
        study.items(study.pinned.outcome_items["target"]),
    )
    prompts, plain = pretrained.encoder.prepare(items, 5)[0], {}
    for step in (0, 2):
        sampler.use(adapters.read_weights(done.found.attempts[MAIN].checkpoint_path(step)))
        (tokens,) = sampler.generate(prompts, Sampling(5, 0, 1, 0), [[0]] * len(prompts))
        plain[step] = np.array(
            [pretrained.encoder.read(*pair).text for pair in zip(items, tokens, strict=True)]
        )
    for step, other in ((0, 2), (2, 0)):
        stored = done.found.results[MAIN, step, "target"].samples()["completion"].to_numpy()
        assert (stored == plain[step]).mean() > 0.5 > (stored == plain[other]).mean()


def test_the_report_is_written_and_no_job_had_to_wait(done, tmp_path):
    done.device.shamrun("report", done.study.path, "-o", tmp_path / "report.md")
    assert "Verdict" in (tmp_path / "report.md").read_text()
    assert {(job["state"], job["kills"]) for job in done.device.json("queue", "--all")["jobs"]} == {
        ("done", 0)
    }


@pytest.mark.parametrize("card", [case("rtx4080", "transformers"), case(REAL, "transformers")])
def test_the_circuit_instruments_give_what_the_cpu_gives(card, tmp_path):
    study = tiny_study(tmp_path, "transformers", studies.ONE_RUN | {"training.learning_rate": 0.02})
    (tmp_path / "some.yaml").write_text(
        "nodes:\n"
        "  early: {components: [L0H0, L0H1], features: [slot]}\n"
        "  late: {components: [L1H0], at: end, features: [answer, slot]}\n"
        "edges: [early -> late, late -> output]\n"
    )
    found = {}
    for name in (card[0], "cpu"):
        with device(name, tmp_path / name) as here:
            if not found:
                here.shamrun("run", study.path)
            shutil.rmtree(study.path / "circuits", ignore_errors=True)
            pairs = ("--tasks", "binding", "--n-prompts", 4)
            found[name] = [
                here.json("patch", study.path, *pairs),
                here.json("scrub", study.path, "--hypothesis", tmp_path / "some.yaml", *pairs),
                here.json("mediate", study.path, "--n-prompts", 6),
            ]
    on_card, on_cpu = (torch.tensor([*numbers_in(results)]) for results in found.values())
    assert len(on_cpu) > 100
    torch.testing.assert_close(on_card, on_cpu, atol=5e-3, rtol=0.02)


def numbers_in(value):
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(each)
