"""Patched forward passes over one pack of prompts, which reuse all that they can of the unpatched pass.

A patch copies activations from one forward pass, the donor, into another, the recipient. A pack's live
tokens are those that a patch can affect, and only they are recomputed. Its prefix tokens come before them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import DynamicCache

from shamrun.engine.circuits.components import NORM, UNEMBED, PatchSet
from shamrun.engine.circuits.runtime.experiment import Donor, ScoreTerm
from shamrun.engine.circuits.runtime.hooked_model import BlockCall, HookedModel, PlacedHook
from shamrun.engine.circuits.runtime.token_packs import TokenPack


class OutputPatch(NamedTuple):
    """Whether the final norm and the unembedding use the donor's weights."""

    norm: bool = False
    unembed: bool = False


@dataclass(frozen=True)
class PatchMasks:
    """A batch of patch sets, one per row. A mask is 1 where the donor's activation is used, or else 0."""

    start_layers: list[int]
    """The first layer that each row must run, in ascending order."""
    heads: Float[Tensor, "rows layers heads"]
    mlps: Float[Tensor, "rows layers"]
    streams: dict[int, Float[Tensor, "rows live"]]
    """By layer, for the layers at which some row patches the residual stream."""
    outputs: list[OutputPatch]


class _PrefixCache:
    """Stands in for a KV cache. It holds the keys and values of the prefix tokens, and never grows."""

    def __init__(self, cache: DynamicCache, n_prefix: int) -> None:
        self._layers = [
            (layer.keys[:, :, :n_prefix], layer.values[:, :, :n_prefix]) for layer in cache.layers
        ]

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any) -> tuple[Tensor, Tensor]:
        prefix_keys, prefix_values = self._layers[layer]
        return self._prepend(prefix_keys, keys), self._prepend(prefix_values, values)

    @staticmethod
    def _prepend(prefix: Tensor, live: Tensor) -> Tensor:
        if not prefix.numel():
            return live
        return torch.cat([prefix.expand(len(live), -1, -1, -1), live], 2)


class PackRun:
    """One pack with the cached activations of the donor and the recipient, ready to be patched."""

    def __init__(
        self, hooked_model: HookedModel, terms: Sequence[ScoreTerm], donor: Donor, memory_budget: int
    ) -> None:
        self._hooked_model = hooked_model
        self._donor = donor
        self._memory_budget = memory_budget
        self._pack = pack = TokenPack(terms, donor, hooked_model.device)

        if donor.is_same_model:  # one forward pass serves both runs, which share the prefix
            donor_cache = None
            positions, attention_mask, tokens = pack.with_donor_tokens()
        else:
            forward = partial(self._forward, pack.positions, pack.attention_mask, DynamicCache())
            donor_cache = donor.activations(hooked_model, pack.donor_tokens, forward)
            positions, attention_mask, tokens = pack.positions, pack.attention_mask, pack.tokens

        kv_cache = DynamicCache()
        final_streams = []
        with (
            hooked_model.bridge.blocks[-1].register_forward_hook(
                lambda _module, _args, output: final_streams.append(_hidden_states(output))
            ),
            hooked_model.cache_activations() as cache,
            hooked_model.capture_block_calls() as calls,
            torch.no_grad(),
        ):
            self._forward(positions, attention_mask, kv_cache, tokens)

        # From here on, every activation is of the live tokens only.
        live = slice(pack.n_prefix, pack.n_tokens)
        self.recipient_activations = {site: value[:, live] for site, value in cache.items()}
        if donor_cache:
            self.donor_activations = {site: donor_cache[site][:, live] for site in cache}
        else:
            self.donor_activations = {site: value[:, live.stop :] for site, value in cache.items()}
        self.layer_inputs = [
            self.recipient_activations["stream", layer] for layer in range(hooked_model.n_layers)
        ]
        self._final_stream = final_streams[0][:, live]
        prefix_cache = _PrefixCache(kv_cache, pack.n_prefix)
        self.block_calls = [self._restrict_to_live_tokens(call, prefix_cache) for call in calls]
        self._first_differing_layer = self._find_first_differing_layer()

        d_model = self._final_stream.shape[-1]
        floats_per_live_token = 24 * d_model + 3 * hooked_model.n_heads * pack.n_tokens
        floats_per_row = pack.n_live * floats_per_live_token + 4 * pack.n_tokens * d_model
        self.batch_size = max(1, memory_budget // (4 * floats_per_row))
        """How many patch sets fit in one batch."""

    def start_layer(self, patch_set: PatchSet) -> int:
        """The first layer that a patch set can change, or the number of layers if there is none.

        Before the two runs first differ, a patch changes nothing.
        """
        layers = [component.layer for component in patch_set if component not in (NORM, UNEMBED)]
        effective = [layer for layer in layers if layer >= self._first_differing_layer]
        return min(effective, default=self._hooked_model.n_layers)

    def build_masks(self, patch_sets: Sequence[PatchSet]) -> PatchMasks:
        """The masks for a batch of patch sets, which must be sorted by their start layer."""
        hooked_model, columns = self._hooked_model, self._pack.columns
        n_rows = len(patch_sets)
        heads = torch.zeros(n_rows, hooked_model.n_layers, hooked_model.n_heads)
        mlps = torch.zeros(n_rows, hooked_model.n_layers)
        streams: dict[int, Tensor] = {}
        for row, patch_set in enumerate(patch_sets):
            for kind, layer, number in patch_set:
                if kind == "head":
                    heads[row, layer, number] = 1
                elif kind == "mlp":
                    mlps[row, layer] = 1
                elif kind in ("stream", "embed"):
                    mask = streams.setdefault(layer, self._final_stream.new_zeros(n_rows, len(columns)))
                    if kind == "embed":  # the stream that enters layer 0, at every token
                        mask[row] = 1
                    else:
                        mask[row, columns == number] = 1
        return PatchMasks(
            start_layers=[self.start_layer(patch_set) for patch_set in patch_sets],
            heads=heads.to(hooked_model.device),
            mlps=mlps.to(hooked_model.device),
            streams=streams,
            outputs=[OutputPatch(NORM in patch_set, UNEMBED in patch_set) for patch_set in patch_sets],
        )

    def unpatched_scores(self) -> Float[Tensor, " terms"]:
        """The recipient's scores with nothing patched."""
        return self.score_stream(self._final_stream)

    def score_stream(self, final_stream: Float[Tensor, "1 live d_model"]) -> Float[Tensor, " terms"]:
        """The scores for one residual stream after the last layer."""
        return self._score_rows(final_stream, [OutputPatch()])[0]

    def patched_scores(self, masks: PatchMasks) -> Float[Tensor, "rows terms"]:
        """Run a batch of patch sets. The batch starts empty, and each row joins it at its start layer."""
        hooked_model = self._hooked_model
        hidden = self._final_stream[:0]
        for layer in range(masks.start_layers[0], hooked_model.n_layers):
            n_running = len(hidden)
            if n_joining := masks.start_layers.count(layer):
                hidden = torch.cat([hidden, self.layer_inputs[layer].expand(n_joining, -1, -1)])
            n_rows = len(hidden)

            # A joining row needs attention only if its stream is patched here. One row always runs it.
            n_attending = max(n_running, 1)
            if layer in masks.streams:
                stream_mask = masks.streams[layer][:n_rows]
                hidden = torch.lerp(hidden, self.donor_activations["stream", layer], stream_mask[:, :, None])
                patched_rows = stream_mask.any(dim=1).nonzero()[:, 0].tolist()
                n_attending = max(n_attending, 1 + max(patched_rows, default=0))

            hooks = self._patch_hooks(layer, masks, n_rows)
            args, kwargs = self.block_calls[layer]
            with self._skip_unneeded_work(layer, n_rows, n_attending), hooked_model.hooks(hooks):
                hidden = _hidden_states(hooked_model.bridge.blocks[layer](hidden, *args, **kwargs))
        # The rows that never joined patch only the final norm or the unembedding.
        n_remaining = len(masks.start_layers) - len(hidden)
        hidden = torch.cat([hidden, self._final_stream.expand(n_remaining, -1, -1)])
        return self._score_rows(hidden, masks.outputs)

    def _patch_hooks(self, layer: int, masks: PatchMasks, n_rows: int) -> list[PlacedHook]:
        """The hooks that patch a layer's heads and MLP, for the first ``n_rows`` rows."""
        head_mask = masks.heads[:n_rows, layer]
        mlp_mask = masks.mlps[:n_rows, layer, None, None]
        hooks = []
        if ("head", layer) in self.donor_activations and (head_mask.requires_grad or head_mask.any()):
            donor_z = self.donor_activations["head", layer]
            hooks += self._donor.head_hooks(self._hooked_model, layer, donor_z, head_mask)
        if mlp_mask.any():
            donor_mlp = self.donor_activations["mlp", layer]
            hooks.append((("mlp", layer), partial(torch.lerp, end=donor_mlp, weight=mlp_mask)))
        return hooks

    def _score_rows(
        self, hidden: Float[Tensor, "rows live d_model"], outputs: list[OutputPatch]
    ) -> Float[Tensor, "rows terms"]:
        """Unembed and score. A log-probability is the token's logit minus the logsumexp of all logits."""
        hooked_model, pack = self._hooked_model, self._pack
        scores = hidden.new_zeros(len(hidden), pack.label_weights.shape[1])
        for output_patch in set(outputs):
            rows = [row for row, output in enumerate(outputs) if output == output_patch]
            norm = hooked_model.norm
            unembed: Any = hooked_model.unembed
            if output_patch.norm:
                norm = self._donor.modules.get(NORM, norm)
            if output_patch.unembed:
                unembed = self._donor.modules.get(UNEMBED, unembed)
            normed = norm(hidden[rows][:, pack.scored_positions])
            logits = (normed[:, pack.label_rows] * unembed.weight[pack.label_tokens]).sum(dim=-1)
            if unembed.bias is not None:
                logits = logits + unembed.bias[pack.label_tokens]
            scores[rows] = hooked_model.softcap(logits) @ pack.label_weights
            if len(pack.logsumexp_rows):
                chunk_size = max(1, self._memory_budget // (8 * len(unembed.weight)))
                chunks = normed[:, pack.logsumexp_rows].flatten(0, 1).split(chunk_size)
                logsumexps = torch.cat(
                    [hooked_model.softcap(unembed(chunk)).logsumexp(dim=-1) for chunk in chunks]
                )
                scores[rows] -= logsumexps.view(len(rows), -1) @ pack.logsumexp_weights
        return scores

    @contextmanager
    def _skip_unneeded_work(self, layer: int, n_rows: int, n_attending: int) -> Iterator[None]:
        """Make a block skip what is already known or is not needed.

        The rows from ``n_attending`` on are unpatched so far, so their heads' outputs are cached. And in the
        last layer, the queries, the output projection and the MLP matter only at the scored positions.
        """
        hooked_model, pack = self._hooked_model, self._pack
        block = hooked_model.bridge.blocks[layer]

        def select_scored(value: Tensor) -> Tensor:
            return value[:, pack.scored_positions]

        def scatter_scored(value: Tensor) -> Tensor:
            zeros = value.new_zeros(len(value), pack.n_live, value.shape[2])
            return zeros.index_copy(1, pack.scored_positions, value)

        with ExitStack() as stack:
            if n_attending < n_rows:
                cached_z = self.recipient_activations["head", layer].expand(n_rows - n_attending, -1, -1, -1)
                stack.enter_context(_transform_input(block.attn, lambda stream: stream[:n_attending]))
                stack.enter_context(
                    hooked_model.hooks([(("head", layer), lambda z: torch.cat([z, cached_z]))])
                )
            if layer == hooked_model.n_layers - 1:
                if ("head", layer) in self.recipient_activations:
                    for which in "qo":
                        projection = hooked_model.projection(layer, which)
                        stack.enter_context(_transform_input(projection, select_scored))
                        stack.enter_context(
                            projection.register_forward_hook(lambda _module, _args, out: scatter_scored(out))
                        )
                stack.enter_context(_transform_input(block.mlp, select_scored))
                stack.enter_context(hooked_model.hooks([(("mlp_module_out", layer), scatter_scored)]))
            yield

    def _find_first_differing_layer(self) -> int:
        """The first layer at which the two runs differ in an activation or in the output projection."""
        layers = [key for key in self._donor.modules if isinstance(key, int)]
        for kind, layer in self._hooked_model.sites:
            if not torch.equal(self.recipient_activations[kind, layer], self.donor_activations[kind, layer]):
                layers.append(layer)
        return min(layers, default=self._hooked_model.n_layers)

    def _forward(self, positions: Tensor, mask: Tensor, kv_cache: DynamicCache, tokens: Tensor) -> None:
        """Run all layers on all tokens, without the unembedding."""
        body = self._hooked_model.bridge.original_model.base_model
        body(tokens, position_ids=positions, attention_mask=mask, past_key_values=kv_cache, use_cache=True)

    def _restrict_to_live_tokens(self, call: BlockCall, prefix_cache: _PrefixCache) -> BlockCall:
        """A block's arguments, such as its attention mask and position embeddings, for the live tokens."""
        pack = self._pack

        def restrict(value: Any) -> Any:
            if isinstance(value, DynamicCache):
                return prefix_cache
            if isinstance(value, tuple):
                return tuple(map(restrict, value))
            if not isinstance(value, Tensor):
                return value
            if value.ndim == 4:  # an attention mask: batch, heads, queries, keys
                return value[..., : pack.n_tokens].narrow(2, pack.n_prefix, pack.n_live)
            token_axis = 0 if value.ndim == 1 else 1
            return value.narrow(token_axis, pack.n_prefix, pack.n_live)

        args, kwargs = call
        return restrict(args), {name: restrict(value) for name, value in kwargs.items()}


def _transform_input(module: nn.Module, transform: Callable[[Tensor], Tensor]) -> RemovableHandle:
    """Add a hook that changes a module's input, whether that is passed by position or by keyword."""

    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BlockCall:
        if args:
            return (transform(args[0]), *args[1:]), kwargs
        return (), kwargs | {"hidden_states": transform(kwargs["hidden_states"])}

    return module.register_forward_pre_hook(hook, with_kwargs=True)


def _hidden_states(block_output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return block_output[0] if isinstance(block_output, tuple) else block_output
