"""Chooses what generates for a study, and checks that this machine can run it."""

from typing import Any

from shamrun.engine.core import UserError, machine
from shamrun.engine.protocol.schema import Backend, Protocol
from shamrun.engine.protocol.versions import Pinned

_OVERFLOW_IN_FLOAT16 = ("gemma2", "gemma3", "shieldgemma2", "glm4")
"""Families whose activations are known to exceed float16's range. vLLM refuses them in it."""
_SECONDS_SAVED_PER_TOKEN = 0.045
"""transformers launches thousands of kernels for each token of a batch, where vLLM replays one graph."""
_SECONDS_TO_START_VLLM = 60
_USE_TRANSFORMERS = "set `backend: transformers` under model"


def suits_float16(config: dict[str, Any]) -> bool:
    """Whether a model with this config.json can be trained in float16."""
    return not str(config.get("model_type")).startswith(_OVERFLOW_IN_FLOAT16)


def choose(frozen: Pinned | None, protocol: Protocol, allows_float16: bool) -> Backend:
    """The back end that ``model.backend`` stands for. A choice that has been frozen stays."""
    model = protocol.model
    if model.backend != "auto":
        return model.backend
    if frozen and (frozen.protocol.model.backend, frozen.protocol.model.dtype) == ("auto", model.dtype):
        return frozen.backend
    if not machine.vllm_version() or not _is_vllm_faster(protocol):
        return "transformers"
    gpu = machine.visible_gpu()
    if gpu is None or not gpu.runs_vllm:
        return "transformers"
    dtype = machine.resolve_dtype(model.dtype, gpu, allows_float16)
    is_supported = gpu.has_bfloat16 if dtype == "bfloat16" else dtype == "float16" and allows_float16
    return "vllm" if is_supported else "transformers"


def _is_vllm_faster(protocol: Protocol) -> bool:
    """Whether vLLM wins back the time of its two starts for each seed. With very short answers it does not.

    Memory does not decide, since both back ends keep one copy of the weights beside a LoRA trainer.
    """
    training = protocol.training
    evals = len(protocol.checkpoints) * len(protocol.outcomes)
    tokens = training.steps * ((training.max_tokens or 1) - 1) + evals * (protocol.decoding.max_tokens - 1)
    return len(protocol.runs) * tokens * _SECONDS_SAVED_PER_TOKEN > 2 * _SECONDS_TO_START_VLLM


def require_runnable(pinned: Pinned) -> None:
    """Raise an error now, with its cause, if the study's jobs could not run on this machine."""
    gpu = machine.usable_gpu()
    if pinned.backend != "vllm":
        return
    if not machine.vllm_version():
        raise UserError(
            "The study generates with vLLM, which is not installed. Install shamrun with its extra gpu, as "
            f"by `./uvw sync --extra gpu`, or {_USE_TRANSFORMERS}."
        )
    if gpu is None:
        return
    dtype = pinned.dtype_here()
    if not gpu.runs_vllm:
        raise UserError(f"vLLM does not run on the {gpu.name}. Use a newer GPU, or {_USE_TRANSFORMERS}.")
    if dtype == "bfloat16" and not gpu.has_bfloat16:
        raise UserError(f"The {gpu.name} has no bfloat16. Set `dtype: auto` under model.")
    if dtype == "float32" and pinned.protocol.training.weights == "lora":
        raise UserError(
            "vLLM applies a LoRA adapter only in bfloat16 or float16, and this study runs in float32 on the "
            f"{gpu.name}. Change model.dtype, or {_USE_TRANSFORMERS}."
        )
