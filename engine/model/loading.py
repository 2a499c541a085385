"""Loads the pinned model. It reads safetensors only, and runs no code of the model's unless asked to."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from shamrun.engine.core import Preempted, UserError, digest, hub, resolve_path
from shamrun.engine.model import adapters
from shamrun.engine.model.device import job_device
from shamrun.engine.model.speedups import fused_layers, onednn_matmul, prefix_tree
from shamrun.engine.model.speedups.frozen_layer_cache import FrozenLayerCache
from shamrun.engine.model.speedups.switch import speedups_enabled
from shamrun.engine.model.tokenization import PromptEncoder
from shamrun.engine.protocol import Training
from shamrun.engine.study import ChatVariables, Invariants, Study

_LOG = logging.getLogger(__name__)
_SOURCE_HASH = digest([path.read_text("utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"))])[:12]
"""Of the code that runs the model. It is taken at import, so that it is of the code that really runs."""


@dataclass(frozen=True)
class Pretrained:
    """All of a study's model but its weights."""

    folder: Path
    config: PreTrainedConfig
    encoder: PromptEncoder
    invariants: Invariants
    stamps: dict[str, tuple[int, ...]]
    """Of its files, from before their hash was checked."""

    def require_unchanged(self) -> None:
        """Call this before a result is saved. Weights are mapped from their files, and change with them.

        The job starts over from its last save, and so checks the files' hash again.
        """
        if hub.stamps(self.folder) != self.stamps:
            _LOG.warning(f"The model's files in {self.folder} were written to, so the job starts over.")
            raise Preempted


@dataclass
class BatchLimit:
    """The most completions that are generated at once. It is lowered when memory runs out."""

    sequences: int = sys.maxsize


@dataclass(frozen=True)
class LanguageModel:
    network: PreTrainedModel
    encoder: PromptEncoder
    shares_prefixes: bool
    frozen_layer_cache: FrozenLayerCache = field(default_factory=FrozenLayerCache)
    batch_limit: BatchLimit = field(default_factory=BatchLimit)

    def trainable(self, training: Training, seed: int) -> adapters.Trainable:
        """The network is changed in place."""
        if training.weights == "full":
            return self.network.requires_grad_()
        adapted = adapters.attach(self.network, training.lora, seed)
        if speedups_enabled():
            fused_layers.fuse_adapter(adapted)
            self.frozen_layer_cache.attach(self.network, training.lora.from_layer)
        return adapted

    @property
    def invariants(self) -> Invariants:
        return {
            "backend.attention": self.network.config._attn_implementation,
            "backend.float32_matmul": torch.get_float32_matmul_precision(),
        }


def look_up(study: Study) -> Pretrained:
    spec, revision = study.protocol.model, study.pinned.model_revision
    hub.silence_telemetry()
    stamps = hub.stamps(resolve_path(study.home, spec.name))
    folder = hub.fetch(spec.name, revision, study.home, spec.remote_code)
    stamps = stamps if folder == resolve_path(study.home, spec.name) else hub.stamps(folder)
    with _loading(spec.name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=spec.remote_code)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=spec.remote_code)
        has_own = (folder / "generation_config.json").exists()
        declared = (
            GenerationConfig.from_pretrained(folder)
            if has_own
            else GenerationConfig.from_model_config(config)
        ).eos_token_id
    stops = {tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])} - {None}
    context = getattr(config.get_text_config(), "max_position_embeddings", None)
    encoder = PromptEncoder(
        tokenizer,
        frozenset(stops),
        context,
        ChatVariables.of(study).for_tokenizer(tokenizer),
        study.protocol.decoding.stop,
    )
    here = study.pinned.invariants_here() | {"shamrun's source": _SOURCE_HASH}
    return Pretrained(folder, config, encoder, here | {"model": revision} | study.protocol.declared, stamps)


def load(study: Study, pretrained: Pretrained) -> LanguageModel:
    """A fresh copy each time: TRL and PEFT change a model in place, and nothing may pass between jobs."""
    return move_to_device(read_network(study, pretrained), pretrained)


def read_network(study: Study, pretrained: Pretrained) -> PreTrainedModel:
    """The study's model, still on the CPU."""
    spec = study.protocol.model
    return _read_network(pretrained.folder, spec.name, pretrained.invariants["dtype"], spec.remote_code)


def move_to_device(network: PreTrainedModel, pretrained: Pretrained) -> LanguageModel:
    """Put a network on the job's device, with the speed-ups that are exact for it."""
    network.to(device := job_device()).eval()
    if not speedups_enabled():
        return LanguageModel(network, pretrained.encoder, shares_prefixes=False)
    if device == "cuda":
        fused_layers.fuse_norms(network)
    return LanguageModel(network, pretrained.encoder, prefix_tree.enable(network))


def read_model(folder: Path, name: str, dtype: str) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    with _loading(name):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return _read_network(folder, name, dtype, False), tokenizer


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{name} comes with Python code of its own. If you have read and trust it, set "
                "`remote_code: true` under model. The circuit instruments never run it."
            ) from None
        cause = str(error).splitlines()[0]
        raise UserError(f"{name} does not load as a causal language model in safetensors: {cause}") from error


def _read_network(folder: Path, name: str, dtype: str, remote_code: bool) -> PreTrainedModel:
    if job_device() == "cpu" and speedups_enabled():
        onednn_matmul.choose()
    with _loading(name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
        if hasattr(config.get_text_config(), "attention_dropout"):  # no layer, so TRL cannot switch it off
            config.get_text_config().attention_dropout = 0.0
        network, report = AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=getattr(torch, dtype),
            use_safetensors=True,
            trust_remote_code=remote_code,
            output_loading_info=True,
        )
    if report["missing_keys"]:
        # transformers would fill them at random, so that no two jobs had the same model.
        absent = sorted(report["missing_keys"])[0]
        raise UserError(f"{name} has no weights for {absent}. Use a whole causal language model.")
    return network
