"""Computes on the CPU what each of torch's CUDA operations would have given.

torch's own CUDA code runs first. It checks the arguments and allocates the outputs, and its kernel does
nothing. The values are then computed on CPU views of the same memory.
"""

from contextlib import suppress
from functools import cache

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from simulated_gpu import graphs
from simulated_gpu.cards import is_dry

CPU, IS_DRY = torch.device("cpu"), is_dry()
LARGE = 2**17
"""A dry run computes nothing that involves a floating-point tensor with more elements than this."""
HUGE = 2**25
"""The same for integers. vLLM allocates its cache as bytes."""
CUSTOM_KERNELS = {}
"""Plain torch versions of operations that are not torch's own, by name. Each writes into its arguments."""

_NO_ARITHMETIC = {"set_", "resize_", "record_stream", "_local_scalar_dense", "_unsafe_view", "is_pinned"}
_NO_ARITHMETIC |= {"_pin_memory"}
# These read the size of their output back from the card. One that is missing here allocates an absurd size.
_SHAPED_BY_VALUES = {"nonzero", "masked_select", "unique_dim", "_unique2", "unique_consecutive", "bincount"}
_SHAPED_BY_VALUES |= {"repeat_interleave", "masked_scatter_backward"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def tensors_in(value):
    """The tensors in nested lists, tuples and dicts."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return []


def on_cpu(value):
    """The same arguments, with each CUDA tensor replaced by a CPU view that does not own its memory."""
    if isinstance(value, torch.Tensor):
        if not value.is_cuda:
            return value
        storage = value.untyped_storage()
        storage = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
        view = torch.empty(0, dtype=value.dtype, device=CPU)
        return view.set_(storage, value.storage_offset(), value.shape, value.stride())
    if isinstance(value, dict):
        return {name: on_cpu(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [on_cpu(each) for each in value]
    if isinstance(value, torch.device):
        return CPU
    return None if isinstance(value, torch.Generator) else value


def is_skipped(tensors):
    return IS_DRY and any(each.numel() > (LARGE if each.is_floating_point() else HUGE) for each in tensors)


@cache
def _describe(operation):
    """Its name, its arguments' names, and the names of those that it writes."""
    schema = operation._schema
    written = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    return schema.name.removeprefix("aten::"), [each.name for each in schema.arguments], written


@cache
def has_no_arithmetic(operation):
    name = _describe(operation)[0]
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    return is_view or name in _NO_ARITHMETIC or "empty" in name


class SimulatedKernels(TorchDispatchMode):
    """Sees every operation of the process, and gives values to those on the card."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or every process would have to import it

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        inputs = tensors_in([arguments, options])
        is_on_card = (
            any(each.is_cuda for each in inputs) or getattr(options.get("device"), "type", "") == "cuda"
        )
        if types or not is_on_card or not hasattr(operation, "_schema"):
            return self.launch(operation, arguments, options)
        if operation.namespace != "aten":
            result = self._custom(operation, arguments, options)
            if isinstance(result, list):  # FlashAttention 3 leaves some undefined, which Python cannot return
                return [torch.empty(0, device="cuda") if each is None else each for each in result]
            return result
        if torch.is_inference_mode_enabled() and (operation.is_view or not operation._schema.is_mutable):
            with self:  # here a composite operation arrives in one piece
                result = operation.decompose(*arguments, **options)
            if result is not NotImplemented:
                return result
        if has_no_arithmetic(operation):
            return self.launch(operation, arguments, options)
        return self._compute(operation, arguments, options, inputs)

    def launch(self, operation, arguments, options):
        """Run the library's own code for an operation. The benchmark's meter wraps this."""
        return operation(*arguments, **options)

    def _custom(self, operation, arguments, options):
        name, names, _ = _describe(operation)
        if name in CUSTOM_KERNELS and not IS_DRY:
            views = on_cpu(dict(zip(names, arguments, strict=False)) | options)
            graphs.run(lambda: CUSTOM_KERNELS[name](**views))
            # Those in Python return nothing, and would start Triton's interpreter.
            return None if operation.namespace == "vllm" else self.launch(operation, arguments, options)
        if operation.namespace == "vllm" and name not in CUSTOM_KERNELS:
            with self:  # it is written in Python, so the operations inside it are simulated
                return self.launch(operation._op_dk, (torch._C.DispatchKey.CUDA, *arguments), options)
        return self.launch(operation, arguments, options)

    def _compute(self, operation, arguments, options, inputs):
        name, names, written = _describe(operation)
        if name in _INDEXING:
            arguments = (arguments[0], [*self._without_masks(arguments[1])], *arguments[2:])
        given = dict(zip(names, arguments, strict=False)) | options
        if name in _SHAPED_BY_VALUES:
            return self._shaped_by_values(operation, given, inputs)
        if is_skipped(inputs) or (IS_DRY and graphs.is_capturing()):
            return self._skip(operation, arguments, options)

        views = on_cpu(given)
        changed = tensors_in([views.get(each) for each in written])
        before = [each.clone() for each in changed]
        result = self.launch(operation, arguments, options)
        for view, value in zip(changed, before, strict=True):  # the driver really copies and clears memory
            view.copy_(value)
        if is_skipped(outputs := tensors_in(result)):
            return result
        if not outputs and not written:
            return _on_the_cpu(operation, name, views)
        output_views = [] if written else on_cpu(outputs)

        def work():
            # In a dry run, an index may come from a Triton kernel that has not written it.
            with suppress(IndexError if IS_DRY else ()):
                values = tensors_in(_on_the_cpu(operation, name, views))
                for view, value in zip(output_views, values, strict=False):
                    view.copy_(value)

        graphs.run(work)
        return result

    def _skip(self, operation, arguments, options):
        """Small outputs may be looked at, so they are zeros. Large tensors all count as equal."""
        result = self.launch(operation, arguments, options)
        name, _, written = _describe(operation)
        for output in () if written else tensors_in(result):
            if output.numel() <= LARGE:
                on_cpu(output).zero_()
        return True if name == "equal" else result

    def _shaped_by_values(self, operation, given, inputs):
        if not all(each.is_cuda for each in inputs):
            raise RuntimeError(f"{operation} is given tensors on two devices")
        if graphs.is_capturing():
            raise RuntimeError(f"{operation} waits for the card, which a CUDA graph cannot do")
        values = operation(**on_cpu(given))
        self.launch(torch.cuda.synchronize, (), {})
        return tuple(map(_on_card, values)) if isinstance(values, tuple) else _on_card(values)

    def _without_masks(self, indices):
        """torch would turn a boolean index into positions itself, from values that no kernel has written."""
        for index in indices:
            if index is not None and index.is_cuda and index.dtype == torch.bool:
                self.launch(torch.cuda.synchronize, (), {})
                yield from map(_on_card, on_cpu(index).nonzero(as_tuple=True))
            else:
                yield index


def _on_card(value):
    copy = torch.empty(value.shape, dtype=value.dtype, device="cuda")
    on_cpu(copy).copy_(value)
    return copy


def _on_the_cpu(operation, name, given):
    if name.startswith("_scaled_dot_product"):
        return _attention(given, "backward" in name)
    if name.startswith("_fused_rms_norm"):
        return _rms_norm(given, "backward" in name)
    if given.get("out_dtype") and name in ("mm", "addmm"):
        product = getattr(torch, name)(*(given[k].float() for k in ("self", "mat1", "mat2") if k in given))
        return given["out"].copy_(product) if "out" in given else product
    return operation(**given | ({"pin_memory": False} if given.get("pin_memory") else {}))


def _attention(given, is_backward):
    """The fused attention kernels, which the CPU lacks. Their log-sum-exp is not written, and not read."""
    query, group = given["query"].float(), given["query"].shape[1] // given["key"].shape[1]
    key, value = (given[part].float().repeat_interleave(group, 1) for part in ("key", "value"))
    scale = given.get("scale") or query.shape[-1] ** -0.5
    scores = query @ key.mT * scale
    if given.get("attn_bias") is not None:
        scores += given["attn_bias"]
    if given.get("is_causal"):
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=CPU).triu(1)
        scores = scores.masked_fill(future, -torch.inf)
    weights = scores.softmax(-1).nan_to_num()
    if not is_backward:
        return [weights @ value]
    gradient = next(iter(given.values())).float()
    of_weights = gradient @ value.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True)) * scale
    of_key, of_value = of_scores.mT @ query, weights.mT @ gradient
    return [of_scores @ key, *(each.unflatten(1, (-1, group)).sum(2) for each in (of_key, of_value))]


def _rms_norm(given, is_backward):
    """The fused RMS norm over the last dimension, whose backward pass the CPU lacks."""
    values, weight = given["input"].float(), given["weight"].float()
    if not is_backward:
        inverse = (values.square().mean(-1, keepdim=True) + given["eps"]).rsqrt()
        return [values * inverse * weight, inverse]
    gradient, normed = given["grad_out"].float(), values * given["rstd"]
    weighted = gradient * weight
    of_input = (weighted - normed * (weighted * normed).mean(-1, keepdim=True)) * given["rstd"]
    gradients = [of_input, (gradient * normed).flatten(0, -2).sum(0)]
    return [each for each, is_wanted in zip(gradients, given["output_mask"], strict=True) if is_wanted]


KERNELS = SimulatedKernels()


def install(_):
    KERNELS.__enter__()
    graphs.install()


def interpret_triton_in_place(interpreter):
    """Triton's interpreter would copy every argument off the card and back."""
    execute = interpreter.GridExecutor.__call__

    def on_views(self, *arguments, **options):
        def view(value):
            return on_cpu(value) if isinstance(value, torch.Tensor) else value

        with torch._C._DisableTorchDispatch():
            views = [*map(view, arguments)], {name: view(value) for name, value in options.items()}
            graphs.run(lambda: execute(self, *views[0], **views[1]))

    interpreter.GridExecutor.__call__ = on_views


def use_torch_in_trl(kernels):
    """TRL has torch versions of its Triton kernels, which are far quicker than the interpreter."""
    kernels._use_triton = lambda _: False
