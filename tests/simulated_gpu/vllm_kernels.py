"""Plain torch versions of vLLM's CUDA kernels, and of the Triton kernels that apply its adapters.

With these, vLLM's scheduler, graphs, cache and sampler give true tokens on the simulated card. The names of
the arguments are those of vLLM's operations.
"""

import torch
from torch.nn import functional

from simulated_gpu import graphs
from simulated_gpu.operations import CUSTOM_KERNELS, IS_DRY, on_cpu


def rms_norm(result, input, weight, epsilon):
    result.copy_(functional.rms_norm(input.float(), input.shape[-1:], eps=epsilon) * weight)


def fused_add_rms_norm(input, residual, weight, epsilon):
    rms_norm(input, residual.add_(input), weight, epsilon)


def silu_and_mul(result, input):
    gate, up = input.float().chunk(2, -1)
    result.copy_(functional.silu(gate) * up)


def gelu_tanh_and_mul(out, input):
    gate, up = input.float().chunk(2, -1)
    out.copy_(functional.gelu(gate, approximate="tanh") * up)


def rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox, **_):
    assert is_neox and cos_sin_cache.shape[1] == head_size
    cos, sin = cos_sin_cache[positions][:, None].float().chunk(2, -1)
    for tensor in (query, key):
        first, second = tensor.reshape(len(positions), -1, head_size).float().chunk(2, -1)
        rotated = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
        tensor.copy_(rotated.view(tensor.shape))


def write_to_cache(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    tokens = (slot_mapping >= 0).nonzero().flatten()  # padding has no slot
    blocks, places = slot_mapping[tokens] // key_cache.shape[1], slot_mapping[tokens] % key_cache.shape[1]
    key_cache[blocks, places], value_cache[blocks, places] = key[tokens], value[tokens]


def paged_attention(q, k, v, out, cu_seqlens_q, seqused_k, softmax_scale, window_size_left, **others):
    table = others["block_table" if "block_table" in others else "page_table"]
    starts = cu_seqlens_q.tolist()
    for row, length in enumerate(seqused_k.tolist()):
        first, last = starts[row : row + 2]
        if first == last or length == 0:
            continue
        blocks = table[row, : -(-length // k.shape[1])].long()
        parts = (q[first:last], k[blocks].flatten(0, 1)[:length], v[blocks].flatten(0, 1)[:length])
        earlier = length - (last - first)
        mask = torch.ones(last - first, length, dtype=torch.bool).tril(earlier)
        if window_size_left >= 0:
            mask = mask.triu(earlier - window_size_left)
        attended = functional.scaled_dot_product_attention(
            *(part.transpose(0, 1).float() for part in parts), mask, scale=softmax_scale, enable_gqa=True
        )
        out[first:last] = attended.transpose(0, 1)


def _tokens_by_slot(token_lora_mapping):
    return [(slot, token_lora_mapping == slot) for slot in token_lora_mapping.unique().tolist() if slot >= 0]


def lora_shrink(inputs, lora_a_weights, output_tensor, token_lora_mapping, scaling, **_):
    output_tensor.zero_()
    for slot, tokens in _tokens_by_slot(token_lora_mapping):
        for output, weights in zip(output_tensor, lora_a_weights, strict=True):
            output[tokens] = inputs[tokens].float() @ weights[slot, 0].float().T * scaling


def lora_expand(inputs, lora_b_weights, output_tensor, token_lora_mapping, add_inputs, offset_start=0, **_):
    assert add_inputs and offset_start == 0
    outputs = output_tensor.split([weights.shape[2] for weights in lora_b_weights], dim=1)
    for slot, tokens in _tokens_by_slot(token_lora_mapping):
        for output, low, weights in zip(outputs, inputs, lora_b_weights, strict=True):
            output[tokens] += (low[tokens] @ weights[slot, 0].float().T).to(output.dtype)


def triton_attention(window_size, **others):
    paged_attention(window_size_left=window_size[0], **others)


def as_kernel(function):
    """A function of CPU tensors, to be called in place of one that starts a Triton kernel."""

    def kernel(*arguments, **options):
        with torch._C._DisableTorchDispatch():
            views = on_cpu(arguments), on_cpu(options)
            graphs.run(lambda: function(*views[0], **views[1]))

    return kernel


def install(_):
    if not IS_DRY:
        from vllm.v1.attention.backends import triton_attn
        from vllm.v1.sample.ops import topk_topp_sampler as sampler
        from vllm.v1.worker.gpu.sample import sampler as runner_sampler

        # Triton's interpreter cannot run the first two, and takes minutes over the others, which a T4 uses.
        sampler.apply_top_k_top_p_triton = lambda x, k, p, **_: sampler.apply_top_k_top_p_pytorch(x, k, p)
        runner_sampler.get_num_nans = lambda logits: logits.isnan().sum(-1, dtype=torch.int32)
        triton_attn.unified_attention = as_kernel(triton_attention)
        triton_attn.triton_reshape_and_cache_flash = as_kernel(write_to_cache)
    CUSTOM_KERNELS.update(
        {
            "_C::rms_norm": rms_norm,
            "_C::fused_add_rms_norm": fused_add_rms_norm,
            "_C::silu_and_mul": silu_and_mul,
            "_C::gelu_tanh_and_mul": gelu_tanh_and_mul,
            "_C::rotary_embedding": rotary_embedding,
            "_C_cache_ops::reshape_and_cache_flash": write_to_cache,
            "_vllm_fa2_C::varlen_fwd": paged_attention,
            "_vllm_fa3_C::fwd": paged_attention,
            "vllm::lora_shrink": lora_shrink,
            "vllm::lora_expand": lora_expand,
        }
    )
