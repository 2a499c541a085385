# The API of this package. Each name is imported when it is first used.

from . import adapters as adapters, sizing as sizing
from .adapters import Weights as Weights, hash_tensors as hash_tensors
from .answering import (
    eval_invariants as eval_invariants,
    generate_answers as generate_answers,
    take_probe as take_probe,
)
from .backends.samplers import (
    Sampler as Sampler,
    TransformersSampler as TransformersSampler,
    open_sampler as open_sampler,
)
from .backends.transformers_generation import (
    ModelDecoder as ModelDecoder,
    SamplingSettings as SamplingSettings,
    generate_completions as generate_completions,
)
from .backends.vllm_engine import VllmEngine as VllmEngine
from .backends.vllm_shared_weights import share_weights_with_vllm as share_weights_with_vllm
from .device import (
    NotFiniteError as NotFiniteError,
    cap_gpu_memory as cap_gpu_memory,
    gpu_free_bytes as gpu_free_bytes,
    gpu_total_bytes as gpu_total_bytes,
    is_out_of_memory as is_out_of_memory,
    job_device as job_device,
    not_finite_error as not_finite_error,
)
from .loading import (
    LanguageModel as LanguageModel,
    PretrainedInfo as PretrainedInfo,
    load_language_model as load_language_model,
    move_to_device as move_to_device,
    read_network as read_network,
    read_network_and_tokenizer as read_network_and_tokenizer,
    read_pretrained_info as read_pretrained_info,
)
from .sizing import LOSS_MEMORY_BYTES as LOSS_MEMORY_BYTES
from .speedups.prefix_tree import PrefixTree as PrefixTree
from .tensor_files import read_tensors as read_tensors, write_tensors as write_tensors
from .tokenization import PromptEncoder as PromptEncoder
