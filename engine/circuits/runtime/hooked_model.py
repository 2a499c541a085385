"""A transformers model with TransformerLens hooks. All workarounds for TransformerLens are in this file.

Its bridge renames parameters, splits a fused query, key and value projection into copies, and uses its own
attention code. So a reference model is stored too, which shares the same tensors and has no bridge. It
gives access to the weights by their usual names, and the bridge's logits are checked against it.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.model_bridge.generalized_components import NormalizationBridge
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.activations import NewGELUActivation

from shamrun.engine.circuits.components import Component, ComponentKind
from shamrun.engine.core import UserError
from shamrun.engine.model import gpu_free_bytes

Site = tuple[ComponentKind, int]
"""A kind and a layer: the layer's heads (their ``z``), its MLP's output, or the stream that enters it."""
Activations = dict[Site, Float[Tensor, "batch tokens *features"]]
BlockCall = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and keyword arguments that a model passes to a block, besides the residual stream."""
Hook = Callable[[Tensor], Tensor | None]
"""Gets an activation, and returns its replacement or ``None``."""
PlacedHook = tuple[tuple[str, int], Hook]
"""A hook and where it goes: a key of ``_HOOK_POINTS``, and a layer."""
TOLERANCE = 2e-3
"""The largest ``relative_error`` at which two ways to compute the same numbers count as equal."""

_HOOK_POINTS = {
    "stream": "hook_in",
    "q": "attn.q.hook_out",
    "k": "attn.k.hook_out",
    "v": "attn.v.hook_out",
    "pattern": "attn.hook_pattern",
    "head": "attn.hook_z",
    "attn_out": "attn.o.hook_out",
    "mlp_module_out": "mlp.hook_out",
    "mlp": "hook_mlp_out",
}
"""TransformerLens' name for each hook point of a block."""
_SITE_KINDS: tuple[ComponentKind, ...] = ("stream", "head", "mlp")
_MAX_BACKUP_SHARE = 0.6
"""The share of a GPU's free memory that the backup of the base weights may take."""


class ModelWeights(NamedTuple):
    """A model of the same architecture as the base, given by the parameters in which it may differ."""

    name: str
    transforms: Mapping[str, Callable[[Tensor], Tensor]]
    """By the parameter's name: a function from its value in the base model to its value in this model."""

    @classmethod
    def replacing(cls, name: str, tensors: Mapping[str, Tensor]) -> "ModelWeights":
        """Weights that replace the base's parameters with these tensors."""
        # ``tensor.to(base_value)`` is the tensor itself, on the device and in the dtype of the base value.
        return cls(name, {parameter: tensor.to for parameter, tensor in tensors.items()})


BASE_WEIGHTS = ModelWeights("base", {})


class HookedModel:
    """A model whose activations can be read and replaced, and whose weights can be swapped in place."""

    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        """Wrap a network. It is modified, so the caller must not use it afterwards."""
        network.requires_grad_(False).set_attn_implementation("eager")
        self.tokenizer = tokenizer
        self.chat_variables: dict[str, Any] = {}
        self.device = network.device
        # With the parameters in its memo, deepcopy shares them instead of copying them.
        self.reference_model = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
        self.weights = BASE_WEIGHTS
        """The weights that are swapped in now."""
        self._base_backup: dict[str, Tensor] = {}
        self._verified_weights: set[str] = set()
        vocabulary_size = self.unembed.weight.shape[0]
        self.test_tokens = torch.arange(3, 15, device=self.device).view(2, 6) * 7 % vocabulary_size
        """An arbitrary small batch, on which two ways to run the model are compared."""
        expected_logits = self._reference_logits()

        self.bridge = _build_bridge(network)
        self._hook_points = self.bridge.hook_dict
        self.n_layers = len(self.bridge.blocks)
        self.n_heads = int(self.bridge.cfg.n_heads)
        self.n_key_value_heads: int = getattr(self.bridge.cfg, "n_key_value_heads", None) or self.n_heads
        self.sites = [
            (kind, layer)
            for layer in range(self.n_layers)
            for kind in _SITE_KINDS
            if self.has_hook(kind, layer)
        ]
        self._check_logits(expected_logits)
        self._check_hooks()

    @property
    def unembed(self) -> nn.Linear:
        """The unembedding, which transformers calls the LM head."""
        head: nn.Linear = self.reference_model.get_output_embeddings()
        return head

    @property
    def norm(self) -> nn.Module:
        """The final norm, or the identity if the model has none."""
        norm: nn.Module = getattr(getattr(self.bridge, "ln_final", None), "original_component", nn.Identity())
        return norm

    def components(self) -> list[Component]:
        """Every head and MLP, in the order of the forward pass."""
        components = []
        for kind, layer in self.sites:
            if kind == "head":
                components += [Component(kind, layer, head) for head in range(self.n_heads)]
            elif kind == "mlp":
                components.append(Component(kind, layer))
        return components

    def has_hook(self, kind: str, layer: int) -> bool:
        """Whether the layer has a hook point of this kind."""
        return self._hook_point(kind, layer) is not None

    @torch.no_grad()
    def has_same_logits_as(self, network: PreTrainedModel) -> bool:
        """Whether another network gives the same logits on the test tokens."""
        expected = network(input_ids=self.test_tokens.to(network.device), use_cache=False).logits
        return relative_error(self.logits(self.test_tokens), expected.to(self.device)) <= TOLERANCE

    def projection(self, layer: int, which: str = "o") -> nn.Module:
        """One of a layer's attention projections: ``q``, ``k``, ``v`` or ``o``."""
        module: nn.Module = getattr(self.bridge.blocks[layer].attn, which).original_component
        return module

    def logits(self, tokens: Int[Tensor, "batch positions"]) -> Float[Tensor, "batch positions vocabulary"]:
        """Run the model. Any padding must be on the right, where it cannot affect the real tokens."""
        logits: Tensor = self.bridge.original_model(input_ids=tokens, use_cache=False).logits
        return logits

    def run_without_unembedding(self, tokens: Int[Tensor, "batch positions"]) -> None:
        """Run the model only for the sake of its hooks."""
        self.bridge.original_model.base_model(input_ids=tokens, use_cache=False)

    @contextmanager
    def hooks(self, hooks: Iterable[PlacedHook]) -> Iterator[None]:
        """Attach these hooks for the duration of the ``with`` block."""
        with ExitStack() as stack:
            for (kind, layer), function in hooks:
                point = self._hook_point(kind, layer)
                point.add_hook(lambda value, hook, function=function: function(value))
                stack.callback(point.remove_hooks)
            yield

    @contextmanager
    def cache_activations(self, sites: Iterable[Any] | None = None) -> Iterator[Activations]:
        """Yield a dict that a forward pass fills with the activations at these sites, by default at all."""
        cache: Activations = {}

        def store(site: Site, value: Tensor) -> None:
            cache[site] = value

        with self.hooks((site, partial(store, site)) for site in (self.sites if sites is None else sites)):
            yield cache

    @contextmanager
    def capture_block_calls(self) -> Iterator[list[BlockCall]]:
        """Yield a list that a forward pass fills with each block's arguments, for calling it again."""
        calls: list[BlockCall] = []

        def store(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            other_kwargs = {name: value for name, value in kwargs.items() if name != "hidden_states"}
            calls.append((args[1:], other_kwargs))

        with ExitStack() as stack:
            for block in self.bridge.blocks:
                stack.enter_context(block.register_forward_pre_hook(store, with_kwargs=True))
            yield calls

    def softcap(self, logits: Tensor) -> Tensor:
        """Apply the model's soft cap to logits, if it has one, as Gemma 2 does."""
        cap = getattr(self.reference_model.config, "final_logit_softcapping", None)
        return torch.tanh(logits / cap).mul(cap) if cap else logits

    @torch.no_grad()
    def swap_weights(self, weights: ModelWeights) -> None:
        """Overwrite the parameters with those of another model, in place."""
        if weights.name == self.weights.name:
            return
        parameters = dict(self.reference_model.named_parameters())
        names = {*self.weights.transforms, *weights.transforms}
        # If this swap fails midway, the next one must know which parameters to restore.
        self.weights = ModelWeights("half swapped", dict.fromkeys(names, torch.clone))
        self._back_up({name: parameters[name] for name in names if name not in self._base_backup})
        for name in names:
            base = self._base_backup[name].to(self.device)
            parameters[name].copy_(weights.transforms[name](base) if name in weights.transforms else base)
        self._refresh_split_qkv()
        if weights.name not in self._verified_weights:
            self._check_logits(self._reference_logits())
            self._verified_weights.add(weights.name)
        self.weights = weights

    def _back_up(self, base_weights: dict[str, Tensor]) -> None:
        """Copy base weights that are about to be overwritten.

        Mediation swaps twice per batch, so the copies stay on the GPU if that leaves enough free memory.
        """
        size = sum(weight.nbytes for weight in base_weights.values())
        has_room = size and self.device.type == "cuda" and size < _MAX_BACKUP_SHARE * gpu_free_bytes()
        device = self.device if has_room else "cpu"
        self._base_backup |= {name: weight.to(device, copy=True) for name, weight in base_weights.items()}

    def _refresh_split_qkv(self) -> None:
        """Update the copies that the bridge made of each fused query, key and value projection."""
        for block in self.bridge.blocks:
            split_qkv = getattr(getattr(block, "attn", None), "split_qkv_matrix", None)
            if not split_qkv:
                continue
            for which, new_module in zip("qkv", split_qkv(block.attn.original_component), strict=True):
                old_module = getattr(block.attn, which).original_component
                for old, new in zip(old_module.parameters(), new_module.parameters(), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)

    def _hook_point(self, kind: str, layer: int) -> Any:
        return self._hook_points.get(f"blocks.{layer}.{_HOOK_POINTS[kind]}")

    @torch.no_grad()
    def _reference_logits(self) -> Tensor:
        logits: Tensor = self.reference_model(input_ids=self.test_tokens, use_cache=False).logits
        return logits

    @torch.no_grad()
    def _check_logits(self, expected: Tensor) -> None:
        error = relative_error(self.logits(self.test_tokens), expected)
        if not error <= TOLERANCE:  # written this way so that NaN fails too
            raise UserError(
                f"Under TransformerLens this model's logits differ from transformers' by {error:.2g}, so its "
                "patching results would be wrong."
            )

    @torch.no_grad()
    def _check_hooks(self) -> None:
        """Drop sites that never run. Check that self-patching changes nothing, and that hooks take effect."""
        with self.cache_activations() as cache:
            expected = self.logits(self.test_tokens)
        self.sites = [site for site in self.sites if site in cache]
        copies = {site: value.clone() for site, value in cache.items()}
        # As a hook, ``tensor.to`` replaces the activation with that tensor.
        with self.hooks((site, copies[site].to) for site in self.sites):
            hooks_work = relative_error(self.logits(self.test_tokens), expected) <= TOLERANCE
        last_layer_by_kind = dict(self.sites)
        for site in last_layer_by_kind.items():
            with self.hooks([(site, lambda value: value * torch.nan)]):
                hooks_work &= bool(self.logits(self.test_tokens).isnan().any())
        if not hooks_work or len(last_layer_by_kind) < len(_SITE_KINDS):
            raise UserError("TransformerLens has no working hooks on this model's heads and MLPs.")


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The largest absolute difference, divided by a tenth of the expected range if that is more than 1."""
    return float((actual - expected).abs().max() / (expected.max() - expected.min()).div(10).clamp(min=1))


def _build_bridge(network: PreTrainedModel) -> Any:
    architecture = type(network).__name__
    _fuse_gelu(network)
    try:
        bridge = build_bridge_from_module(network, architecture, hf_config=copy.deepcopy(network.config))
    except (ValueError, NotImplementedError) as error:
        raise UserError(f"TransformerLens does not support {architecture}: {str(error)[:200]}") from error
    bridge.requires_grad_(False).eval()
    for module in bridge.modules():
        if isinstance(module, NormalizationBridge):
            # Otherwise the bridge computes each norm itself, in seven separate operations.
            module.use_native_layernorm_autograd = True
    return bridge


class _FusedGelu(nn.Module):
    """The tanh approximation of GELU as one kernel, in place unless a gradient is needed."""

    def forward(self, value: Tensor) -> Tensor:
        kernel = torch.ops.aten.gelu if value.requires_grad else torch.ops.aten.gelu_
        result: Tensor = kernel(value, approximate="tanh")
        return result


def _fuse_gelu(network: nn.Module) -> None:
    """Replace GPT-2's written-out GELU, which takes a fifth of the time of patching, with one kernel."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, _FusedGelu())
