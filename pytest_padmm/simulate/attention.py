"""`scaled_dot_product_attention` as a simulated GPU runs it."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._torch import private, simulating
from ..rules import attention, releases
from ..rules.gpus import Gpu
from ..rules.operands import dtype_name

_OP = "aten::scaled_dot_product_attention"
_BACKENDS: dict[attention.AttentionBackend, tuple[SDPBackend, Any]] = {
    "flash": (SDPBackend.FLASH_ATTENTION, torch.backends.cuda.flash_sdp_enabled),
    "efficient": (SDPBackend.EFFICIENT_ATTENTION, torch.backends.cuda.mem_efficient_sdp_enabled),
    "math": (SDPBackend.MATH, torch.backends.cuda.math_sdp_enabled),
    "cudnn": (SDPBackend.CUDNN_ATTENTION, torch.backends.cuda.cudnn_sdp_enabled),
}
_ALIGNMENT = 8
_LOWEST_FLOAT16 = -65504.0


@contextlib.contextmanager
def in_its_order(gpu: Gpu) -> Iterator[None]:
    """Set the order in which backends are tried, as torch does at its first call on that GPU.

    An order that `sdpa_kernel` has set stays.
    """

    def numbers(prefers_cudnn: bool) -> list[int]:
        listed = [_BACKENDS[each][0].value for each in attention.order(prefers_cudnn)]
        return listed + [each for each in before if each not in listed]

    before = simulating.GET_ATTENTION_ORDER.get()()
    declined = os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") == "1"
    if before in (numbers(True), numbers(False)):
        preferred = attention.prefers_cudnn(platform(gpu)) and not declined
        simulating.SET_ATTENTION_ORDER.get()(numbers(preferred))
    try:
        yield
    finally:
        simulating.SET_ATTENTION_ORDER.get()(before)


@contextlib.contextmanager
def chosen_by_rule(gpu: Gpu) -> Iterator[None]:
    """Replace the op's kernel, which asks the driver for the GPU's properties.

    Tests hold the choice and the ops around it to what an H100 did. If a release of torch changes
    either, only a real GPU shows it: `make gpu` compares the two.
    """
    original = torch.library.get_kernel(_OP, "CPU")

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def kernel(query: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        must_fuse = not torch.backends.cuda.math_sdp_enabled() and query.dtype != torch.float64
        if must_fuse or not query.is_cpu:
            return _attention(gpu, query, *args, **kwargs)
        # A float64 reference needs math, whatever `sdpa_kernel` has left on.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
            return original.call_boxed(simulating.keys("CPU"), query, *args, **kwargs)

    with simulating.kernels("CompositeImplicitAutograd", {_OP: kernel}):
        yield


def answering_queries(gpu: Gpu) -> private.Patch:
    """Answer `torch.backends.cuda.can_use_flash_attention` and the like, which ask the driver."""

    def can_use(name: attention.AttentionBackend) -> Callable[..., bool]:
        def answer(params: Any, debug: bool = False) -> bool:
            operands = params.query, params.key, params.value, params.attn_mask
            asked = described(*operands, params.dropout, params.is_causal, params.enable_gqa)
            _, is_enabled = _BACKENDS[name]
            is_usable = is_enabled() and not params.query.is_cpu
            return is_usable and attention.choose(asked, platform(gpu), [name]) == name

        return answer

    queries = simulating.CAN_USE_ATTENTION
    fused = (name for name in _BACKENDS if name in queries)
    return private.together(*(queries[name].replace(can_use(name)) for name in fused))


@functools.cache
def platform(gpu: Gpu) -> attention.Platform:
    series = releases.series(torch.__version__)
    return attention.Platform(gpu.capability, series, torch.backends.cudnn.version() or 0)


def described(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None,
    dropout_p: float,
    is_causal: bool,
    enable_gqa: bool,
) -> attention.Attention:
    def operand(t: torch.Tensor) -> attention.AttentionOperand:
        offset: Any = t.storage_offset()
        return attention.AttentionOperand(
            tuple(t.shape), t.stride(-1), offset, dtype_name(t.dtype), t.requires_grad
        )

    strict = torch.are_deterministic_algorithms_enabled()
    strict = strict and not torch.is_deterministic_algorithms_warn_only_enabled()
    operands = operand(query), operand(key), operand(value)
    mask = None if attn_mask is None else operand(attn_mask)
    return attention.Attention(
        *operands, mask, dropout_p, is_causal, enable_gqa, torch.is_grad_enabled(), strict
    )


def backend(gpu: Gpu, asked: attention.Attention) -> attention.AttentionBackend:
    enabled = {each.value: name for name, (each, is_on) in _BACKENDS.items() if is_on()}
    tried = [enabled[n] for n in simulating.GET_ATTENTION_ORDER.get()() if n in enabled]
    if chosen := attention.choose(asked, platform(gpu), tried):
        return chosen
    raise RuntimeError(f"No available kernel for this attention on an {gpu.name}, of {tried}")


def _attention(
    gpu: Gpu,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    if len({query.dtype, key.dtype, value.dtype}) > 1:
        raise RuntimeError(
            "attention needs one dtype for query, key and value, "
            f"got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    series, mask = platform(gpu).series, attn_mask
    if series >= attention.UNBATCHED_SINCE and query.ndim == key.ndim == value.ndim == 3:
        batched = [each.unsqueeze(0) for each in (query, key, value)]
        while mask is not None and mask.ndim < 4:
            mask = mask.unsqueeze(0)
        options: dict[str, Any] = {"scale": scale, "enable_gqa": enable_gqa}
        q, k, v = batched
        return _attention(gpu, q, k, v, mask, dropout_p, is_causal, **options).squeeze(0)

    chosen = backend(gpu, described(query, key, value, mask, dropout_p, is_causal, enable_gqa))
    if mask is not None and mask.dtype == torch.bool:
        finite = chosen == "cudnn" and series < attention.INFINITE_MASK_SINCE
        lowest = _LOWEST_FLOAT16 if finite else -math.inf
        mask = torch.where(mask, 0.0, torch.scalar_tensor(lowest, **_like(query)))
    operands = [query, key, value]
    training = torch.is_grad_enabled() and any(each.requires_grad for each in operands)
    head_size = query.shape[-1]
    if chosen == "math":
        op = functools.partial(simulating.MATH_ATTENTION.get(), enable_gqa=enable_gqa)
        rest: tuple[Any, ...] = (mask,)
    elif chosen == "flash":
        op, rest = simulating.FUSED_ATTENTION[chosen].get(), ()
        scale = 1 / math.sqrt(head_size) if scale is None else scale
        if head_size % _ALIGNMENT:
            operands = [F.pad(each, (0, -head_size % _ALIGNMENT)) for each in operands]
    else:
        if chosen == "efficient" and mask is not None:
            mask = _with_aligned_rows(mask).expand(*query.shape[:3], key.shape[2])
        op, rest = simulating.FUSED_ATTENTION[chosen].get(), (mask, training)
    output: torch.Tensor = op(*operands, *rest, dropout_p, is_causal, scale=scale)[0]
    return output if operands[0] is query else output.narrow(-1, 0, head_size)


def _like(tensor: torch.Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype, "device": tensor.device}


def _with_aligned_rows(mask: torch.Tensor) -> torch.Tensor:
    """Pad the rows of a mask. A symbolic stride counts as misaligned."""
    if all(isinstance(n, int) and not n % _ALIGNMENT for n in mask.stride()[:-1]):
        return mask
    length = mask.shape[-1]
    padded = F.pad(mask, (0, _ALIGNMENT - length % _ALIGNMENT))
    sliced: torch.Tensor = torch.ops.aten.slice.Tensor(padded, -1, 0, length)
    return sliced
