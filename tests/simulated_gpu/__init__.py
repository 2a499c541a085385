"""A simulated CUDA card, on which the real CUDA code paths of torch and vLLM run without a GPU.

    python tests/simulated_gpu [--card t4] [--dry] COMMAND...

Tensors really are on ``cuda:0``. So torch's device and dtype checks, its choice of attention kernel, its
caching allocator and its errors when memory runs out are all real, and so are NVML calls.

=================  ======================================================================================
cards.py           The cards, and the environment that puts a process and its children on one
driver.c           Stands in for the CUDA runtime, cuBLAS and NVML. Memory is the host's; no kernel runs.
operations.py      Computes on the CPU what each of torch's CUDA operations would have given
graphs.py          Records the operations of a CUDA graph, and computes them again at each replay
vllm_kernels.py    Plain torch versions of vLLM's own kernels
dry_run.py         Makes up the few values that a dry run has to look at
startup/           Installs those modules when torch, Triton, TRL or vLLM is imported
=================  ======================================================================================

A dry run skips the arithmetic of large tensors, so that a 1.5B model takes seconds. Its memory and its
counts of launches are real, and its values mean nothing.

The simulation cannot show the result or the rounding of a real kernel, time on the card, races between
streams, cuDNN, or a kernel that was not built for the card. It has one card, and no MIG.
A failure can be the simulator's own, so read the traceback first.
"""
