# The API of this package. Each name is imported when it is first used.

from . import adapters as adapters, sizing as sizing
from .adapters import Weights as Weights, values_hash as values_hash
from .answering import ask as ask, eval_invariants as eval_invariants, take_probe as take_probe
from .backends.samplers import Sampler as Sampler, Transformers as Transformers, open_sampler as open_sampler
from .backends.transformers_generation import Sampling as Sampling, generate as generate
from .backends.vllm_engine import VllmEngine as VllmEngine
from .backends.vllm_shared_weights import share_weights as share_weights
from .device import (
    NotFiniteError as NotFiniteError,
    card_bytes as card_bytes,
    free_bytes as free_bytes,
    is_out_of_memory as is_out_of_memory,
    job_device as job_device,
    memory_capped as memory_capped,
    not_finite_error as not_finite_error,
)
from .loading import (
    LanguageModel as LanguageModel,
    Pretrained as Pretrained,
    look_up as look_up,
    move_to_device as move_to_device,
    read_model as read_model,
    read_network as read_network,
)
from .sizing import LOSS_BYTES as LOSS_BYTES
from .speedups.prefix_tree import PrefixTree as PrefixTree
from .tensor_files import read_tensors as read_tensors, write_tensors as write_tensors
from .tokenization import PromptEncoder as PromptEncoder
