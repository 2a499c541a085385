"""A model with hooks. All of TransformerLens' quirks are met here.

Its bridge renames parameters, splits a fused query, key and value projection into copies, and swaps in
attention code of its own. So a twin of the model is kept that shares its tensors and has no bridge. It
is the way to the weights by name, and what the bridge is checked against.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.model_bridge.generalized_components import NormalizationBridge
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from shamrun.engine.circuits.components import EMBED, NORM, UNEMBED, Component, ComponentKind
from shamrun.engine.core import UserError
from shamrun.engine.model import free_bytes

Site = tuple[ComponentKind, int]
"""A layer's heads, its MLP, or the stream that enters it."""
Activations = dict[Site, Float[Tensor, "batch tokens *features"]]
BlockCall = tuple[tuple[Any, ...], dict[str, Any]]
"""What a model passes to a block, besides the stream."""
Hook = Callable[[Tensor], Tensor | None]
_HOOKS = {"head": "attn.hook_z", "mlp": "hook_mlp_out", "stream": "hook_in", "attention": "attn.o.hook_out"}
_HOOKS |= {"pattern": "attn.hook_pattern", "fed": "mlp.hook_out"}
_HOOKS |= {port: f"attn.{port}.hook_out" for port in "qkv"}
TOLERANCE = 2e-3
_ORIGINALS_SHARE = 0.6


class ModelWeights(NamedTuple):
    """A model of the lens's architecture, given by the parameters in which it may differ from the base."""

    name: str
    values: Mapping[str, Callable[[Tensor], Tensor]]
    """Each gets the base's value."""


BASE_WEIGHTS = ModelWeights("base", {})


class HookedModel:
    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        """The network is changed, and is no longer the caller's to use."""
        self.chat_variables: dict[str, Any] = {}
        network.requires_grad_(False).set_attn_implementation("eager")
        self.tokenizer, self.device = tokenizer, network.device
        self.reference_model = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
        self.weights = BASE_WEIGHTS
        self._originals: dict[str, Tensor] = {}
        self._checked: set[str] = set()
        self.test_tokens = (
            torch.arange(3, 15, device=self.device).view(2, 6) * 7 % self.unembed.weight.shape[0]
        )
        expected = self._reference_logits()
        architecture = type(network).__name__
        _fuse_gelu(network)
        try:
            self.bridge = build_bridge_from_module(
                network, architecture, hf_config=copy.deepcopy(network.config)
            )
        except (ValueError, NotImplementedError) as error:
            raise UserError(f"TransformerLens does not support {architecture}: {str(error)[:200]}") from error
        self.bridge.requires_grad_(False).eval()
        for module in self.bridge.modules():
            if isinstance(module, NormalizationBridge):  # or it works out each norm anew, in seven steps
                module.use_native_layernorm_autograd = True
        self._points = self.bridge.hook_dict
        self.layers, self.heads = len(self.bridge.blocks), int(self.bridge.cfg.n_heads)
        kinds: tuple[ComponentKind, ...] = ("stream", "head", "mlp")
        self.sites = [(kind, k) for k in range(self.layers) for kind in kinds if self.has_hook(kind, k)]
        self._check(expected)
        self._check_hooks()

    @property
    def unembed(self) -> nn.Linear:
        head: nn.Linear = self.reference_model.get_output_embeddings()
        return head

    @property
    def norm(self) -> nn.Module:
        norm: nn.Module = getattr(getattr(self.bridge, "ln_final", None), "original_component", nn.Identity())
        return norm

    def components(self) -> list[Component]:
        """Every head and MLP."""
        counts = {"head": self.heads, "mlp": 1}
        return [Component(kind, layer, k) for kind, layer in self.sites for k in range(counts.get(kind, 0))]

    def has_hook(self, kind: str, layer: int) -> bool:
        return self._point(kind, layer) is not None

    @torch.no_grad()
    def acts_like(self, network: PreTrainedModel) -> bool:
        expected = network(input_ids=self.test_tokens.to(network.device), use_cache=False).logits
        return distance(self.logits(self.test_tokens), expected.to(self.device)) <= TOLERANCE

    def projection(self, layer: int, which: str = "o") -> nn.Module:
        module: nn.Module = getattr(self.bridge.blocks[layer].attn, which).original_component
        return module

    def logits(self, tokens: Int[Tensor, "batch positions"]) -> Float[Tensor, "batch positions vocabulary"]:
        """Of sequences that are padded on the right, where padding can change nothing."""
        logits: Tensor = self.bridge.original_model(input_ids=tokens, use_cache=False).logits
        return logits

    @contextmanager
    def hooked(self, hooks: Iterable[tuple[tuple[str, int], Hook]]) -> Iterator[None]:
        with ExitStack() as stack:
            for (kind, layer), function in hooks:
                point = self._point(kind, layer)
                point.add_hook(lambda value, hook, function=function: function(value))
                stack.callback(point.remove_hooks)
            yield

    @contextmanager
    def recording(self, sites: Iterable[Any] | None = None) -> Iterator[Activations]:
        kept: Activations = {}

        def keep(site: Site) -> Hook:
            return lambda value: kept.__setitem__(site, value)

        with self.hooked((site, keep(site)) for site in (self.sites if sites is None else sites)):
            yield kept

    @contextmanager
    def capturing(self) -> Iterator[list[BlockCall]]:
        calls: list[BlockCall] = []

        def keep(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
            calls.append((arguments[1:], {name: v for name, v in options.items() if name != "hidden_states"}))

        with ExitStack() as stack:
            for block in self.bridge.blocks:
                stack.enter_context(block.register_forward_pre_hook(keep, with_kwargs=True))
            yield calls

    def capped(self, logits: Tensor) -> Tensor:
        cap = getattr(self.reference_model.config, "final_logit_softcapping", None)
        return torch.tanh(logits / cap).mul(cap) if cap else logits

    @torch.no_grad()
    def swap(self, weights: ModelWeights) -> None:
        """Become another model, in place."""
        if weights.name == self.weights.name:
            return
        parameters = dict(self.reference_model.named_parameters())
        names = {*self.weights.values, *weights.values}
        self.weights = ModelWeights("half swapped", dict.fromkeys(names, torch.clone))
        self._keep_originals({name: parameters[name] for name in names if name not in self._originals})
        for name in names:
            base = self._originals[name].to(self.device)
            parameters[name].copy_(weights.values[name](base) if name in weights.values else base)
        for block in self.bridge.blocks:
            if split := getattr(getattr(block, "attn", None), "split_qkv_matrix", None):
                for which, fresh in zip("qkv", split(block.attn.original_component), strict=True):
                    old = getattr(block.attn, which).original_component
                    for stale, new in zip(old.parameters(), fresh.parameters(), strict=True):
                        if stale.data_ptr() != new.data_ptr():
                            stale.copy_(new)
        if weights.name not in self._checked:
            self._check(self._reference_logits())
            self._checked.add(weights.name)
        self.weights = weights

    def _keep_originals(self, weights: dict[str, Tensor]) -> None:
        """Copy base weights that are about to change. Mediation swaps twice for each batch, so the copies
        stay on the GPU where that leaves room to work."""
        size = sum(weight.nbytes for weight in weights.values())
        has_room = size and self.device.type == "cuda" and size < _ORIGINALS_SHARE * free_bytes()
        place = self.device if has_room else "cpu"
        self._originals |= {name: weight.to(place, copy=True) for name, weight in weights.items()}

    @torch.no_grad()
    def fingerprints(self) -> dict[Component, tuple[float, ...]]:
        """They differ between two models for the components whose own weights differ."""

        def whole(*modules: nn.Module | None) -> tuple[float, ...]:
            weights = (weight for module in modules if module is not None for weight in module.parameters())
            return tuple(value for weight in weights for value in _moments(weight.reshape(1, -1))[0])

        bridge = self.bridge
        found = {EMBED: whole(bridge.embed, getattr(bridge, "pos_embed", None))}
        found |= {NORM: whole(self.norm), UNEMBED: whole(self.unembed)}
        for kind, layer in self.sites:
            block = bridge.blocks[layer]
            if kind == "mlp":
                found[Component(kind, layer)] = whole(block.mlp, getattr(block, "ln2", None))
            elif kind == "head":
                norms = (getattr(block.attn, name, None) for name in ("q_norm", "k_norm"))
                shared = whole(getattr(block, "ln1", None), *norms)
                for head, own in enumerate(self._by_head(layer)):
                    found[Component(kind, layer, head)] = (*shared, *own)
        return found

    def _by_head(self, layer: int) -> list[list[float]]:
        found: list[list[float]] = [[] for _ in range(self.heads)]
        groups = getattr(self.bridge.cfg, "n_key_value_heads", None) or self.heads
        for which in "qkvo":
            module = self.projection(layer, which)
            count = groups if which in "kv" else self.heads
            for name, weight in module.named_parameters():
                rows = (
                    weight.T if name == "weight" and isinstance(module, Conv1D) != (which == "o") else weight
                )
                parts = 1 if (which, name) == ("o", "bias") else count
                moments = _moments(rows.reshape(parts, -1))
                for head, own in enumerate(found):
                    own += moments[head * parts // self.heads]
        return found

    def _point(self, kind: str, layer: int) -> Any:
        return self._points.get(f"blocks.{layer}.{_HOOKS[kind]}")

    @torch.no_grad()
    def _reference_logits(self) -> Tensor:
        logits: Tensor = self.reference_model(input_ids=self.test_tokens, use_cache=False).logits
        return logits

    @torch.no_grad()
    def _check(self, expected: Tensor) -> None:
        if not (gap := distance(self.logits(self.test_tokens), expected)) <= TOLERANCE:
            raise UserError(
                f"Under TransformerLens this model's logits differ from transformers' by {gap:.2g}, so its "
                "patching results would be wrong."
            )

    @torch.no_grad()
    def _check_hooks(self) -> None:
        """A run patched with itself is unchanged, and every hook is on the way to the output."""
        with self.recording() as own:
            expected = self.logits(self.test_tokens)
        self.sites = [site for site in self.sites if site in own]
        copies = {site: value.clone() for site, value in own.items()}
        with self.hooked((site, copies[site].to) for site in self.sites):
            sound = distance(self.logits(self.test_tokens), expected) <= TOLERANCE
        for site in dict(self.sites).items():  # the last of each kind
            with self.hooked([(site, lambda value: value * torch.nan)]):
                sound &= bool(self.logits(self.test_tokens).isnan().any())
        if not sound or len({kind for kind, _ in self.sites}) < 3:
            raise UserError("TransformerLens has no working hooks on this model's heads and MLPs.")


def distance(found: Tensor, expected: Tensor) -> float:
    """The largest difference, relative to the spread of what was expected where that is large."""
    return float((found - expected).abs().max() / (expected.max() - expected.min()).div(10).clamp(min=1))


class _Gelu(nn.Module):
    def forward(self, value: Tensor) -> Tensor:
        kernel = torch.ops.aten.gelu if value.requires_grad else torch.ops.aten.gelu_
        result: Tensor = kernel(value, approximate="tanh")
        return result


def _fuse_gelu(network: nn.Module) -> None:
    """The same function in one kernel. Written out, as GPT-2 has it, it takes a fifth of a sweep's time."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, _Gelu())


def _moments(rows: Tensor) -> list[list[float]]:
    sums = torch.stack(
        [rows.sum(dim=1), torch.linalg.vector_norm(rows, dim=1), rows[:, 1::3].sum(dim=1)], dim=1
    )
    moments: list[list[float]] = sums.tolist()
    return moments
