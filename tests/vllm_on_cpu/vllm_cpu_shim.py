"""Test-only: plain-torch stand-ins for the C++ CPU kernels missing from vLLM's PyPI (CUDA) wheel."""

import torch
import torch.nn.functional as F


def _cache(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    size = key_cache.shape[2]  # [blocks, kv_heads, block_size, head_dim]
    keep = (slot_mapping >= 0).nonzero().flatten()
    slots = slot_mapping[keep]
    key_cache[slots // size, :, slots % size] = key[keep]
    value_cache[slots // size, :, slots % size] = value[keep]


def _attend(
    *,
    query,
    key_cache,
    value_cache,
    output,
    query_start_loc,
    seq_lens,
    scale,
    causal,
    alibi_slopes,
    sliding_window,
    block_table,
    softcap,
    s_aux,
    **_,
):
    assert causal and sliding_window == -1 and not softcap and alibi_slopes is None and s_aux is None
    size, starts = key_cache.shape[2], query_start_loc.tolist()
    for i, n in enumerate(seq_lens.tolist()):
        a, b = starts[i], starts[i + 1]
        if a == b:
            continue
        blocks = block_table[i, : -(-n // size)].long()
        k, v = (c[blocks].transpose(0, 1).flatten(1, 2)[:, :n] for c in (key_cache, value_cache))
        mask = torch.ones(b - a, n, dtype=torch.bool).tril(n - (b - a))
        out = F.scaled_dot_product_attention(
            query[a:b].transpose(0, 1), k, v, mask, scale=scale, enable_gqa=True
        )
        output[a:b] = out.transpose(0, 1)


def register():
    from triton.language.extra import libdevice
    from vllm import _cpu_ops as ops
    from vllm.model_executor.custom_op import CustomOp
    from vllm.model_executor.layers import utils
    from vllm.v1.sample.ops import topk_topp_sampler as topk
    from vllm.v1.worker.gpu.sample import sampler

    libdevice.isnan = lambda values: values != values  # Triton's interpreter has no libdevice
    draw = sampler.gumbel_sample  # the interpreter raises an error at a row of NaNs, where a GPU goes on
    sampler.gumbel_sample = lambda x, *a, **k: draw(x.masked_fill(x.isnan(), 0), *a, **k)
    torch.ops._C.init_cpu_memory_env = lambda *_: None
    ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    ops.cpu_attn_reshape_and_cache = _cache
    ops.cpu_attention_with_kv_cache = _attend
    utils.check_cpu_sgl_kernel = lambda *_: False
    CustomOp.enabled = classmethod(lambda _: False)  # vLLM's own forward_native
    topk.apply_top_k_top_p_triton = lambda x, k, p, **_: topk.apply_top_k_top_p_pytorch(x, k, p)
