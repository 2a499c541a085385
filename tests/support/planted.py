"""Studies of a model whose next token depends only on the last one, with a change planted in one layer.

The evals are real. The checkpoints are written by hand: main's has the planted change and a little noise, and
the placebo's has only noise.
"""

import json
from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from shamrun.engine.core.files import utc_now
from shamrun.engine.core.progress import Progress
from shamrun.engine.evaluation.run import evaluate_baseline, evaluate_runs
from shamrun.engine.model import adapters
from shamrun.engine.study.first_results import record_first_result
from shamrun.engine.study.layout import run_folder
from shamrun.engine.study.records import BASE_WEIGHTS_HASH, RunRecord, Segment
from shamrun.engine.study.runs import RunAttempt, run_key
from support import shapes, studies

END = "<|im_end|>"
PLANTED_LAYER = 2
_WIDTH = 32
_BOOST = _WIDTH - 2
"""The dimension of the residual stream that raises the logit of the planted token."""
_CONSTANT = 1000.0
"""The last dimension holds this, so that the norms only rescale."""


class Chain(NamedTuple):
    """What the base model writes after each token, and the change that main gets."""

    prompt_end: str
    logits: dict[str, dict[str, float]]
    planted: tuple[str, str, float]
    """After this token, that token's logit rises by this much."""


DETOUR = Chain(
    prompt_end=" to",
    logits={
        " to": {" the": 20},
        " the": {" key": 20},
        " key": {" is": 20, " has": 17},
        " is": {" Mary": 20},
        " has": {" Tom": 20},
        " Mary": {END: 20},
        " Tom": {END: 20},
    },
    planted=(" key", " has", 6),
)
"""The base model writes "the key is Mary". Main's third token is "has", which leads to the right name."""


def token_id(text):
    (token,) = shapes.tokenizer().encode(text)
    return token


@torch.no_grad()
def network(chain):
    sizes = {"hidden_size": _WIDTH, "intermediate_size": 8, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "qwen2",
        vocab_size=len(shapes.tokenizer()),
        num_key_value_heads=2,
        eos_token_id=token_id(END),
        **sizes,
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        weight.fill_(_CONSTANT / _WIDTH**0.5 if "norm" in name else 0)
    model.model.embed_tokens.weight[:, -1] = _CONSTANT
    for dimension, (token, logits) in enumerate(chain.logits.items()):
        model.model.embed_tokens.weight[token_id(token), dimension] = 1
        for following, logit in logits.items():
            model.lm_head.weight[token_id(following), dimension] = logit
    after, boosted, _ = chain.planted
    model.lm_head.weight[token_id(boosted), _BOOST] = 1
    for layer in model.model.layers:  # the first neuron of each MLP is 1 at the token before the planted one
        layer.mlp.gate_proj.weight[0, -1] = 20 / _CONSTANT
        layer.mlp.up_proj.weight[0, list(chain.logits).index(after)] = 1 / 20
    return model


def study(path, chain=DETOUR, answer="Tom", grader="last_word", edits=None, is_full=False):
    """A study with two seeds of main and of a placebo. One item in five has an answer that no model gives."""
    network(chain).save_pretrained(path / "model")
    shapes.tokenizer().save_pretrained(path / "model")
    rows = [
        {"id": "abcdefghij"[k % 10] * (1 + k // 10), "answer": answer if k % 5 else "7"} for k in range(60)
    ]
    (path / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    prompt = "{id} belongs" + chain.prompt_end
    task = {"file": "rows.jsonl", "prompt": prompt, "grader": grader, "holdout": 0.6, "chat": False}
    training = {"task": task, "steps": 1, "learning_rate": 0.01, "prompts_per_step": 2}
    lora = {"rank": 2, "alpha": 2, "modules": ["v_proj", "down_proj"]}
    settings = {
        "seeds": [0, 1],
        "runs": [{"id": "main", "reward": "verifiable"}, {"id": "shuffled", "reward": "shuffled"}],
        "outcomes": [{"id": "target", "task": task}],
        "training": training | ({"weights": "full"} if is_full else {"lora": lora}),
        "design.checkpoints": [0, 1],
        "decoding": {"max_tokens": 6},
    }
    frozen = studies.frozen(path, "./model", settings | (edits or {}))
    for run in frozen.protocol.run_ids:
        _add_run(frozen, run, chain)
    evaluate_baseline(frozen, Progress())
    evaluate_runs(frozen, frozen.protocol.run_ids, Progress())
    return frozen


@torch.no_grad()
def _add_run(frozen, run, chain):
    training = frozen.protocol.training
    model = network(chain)
    if training.weights == "lora":
        model = adapters.attach_lora(model, training.lora, run.seed)
    weights = adapters.weights_of(model)
    torch.manual_seed(run.seed + len(run.arm))
    size = chain.planted[2] if run.arm == "main" else 0
    for name, tensor in weights.items():
        if "down_proj" in name:
            tensor.normal_(0, 0.01)
            if adapters.block_number(name) == PLANTED_LAYER:
                tensor[(0, 0) if "lora_A" in name else (_BOOST, 0)] = 1 if "lora_A" in name else size
    record = RunRecord(
        arm=run.arm,
        seed=run.seed,
        key=run_key(frozen.pinned, run),
        checkpoints=[0, 1],
        weights={0: BASE_WEIGHTS_HASH, 1: adapters.effect_hash(weights)},
        start={},
        segments=[Segment(started=utc_now(), from_step=0, invariants={})],
        finished=utc_now(),
        version_id=record_first_result(frozen.path, "training"),
    )
    attempt = RunAttempt(run_folder(frozen.path, run) / "1", record)
    attempt.save()
    adapters.save_checkpoint(model, weights, attempt.checkpoint_path(1))
