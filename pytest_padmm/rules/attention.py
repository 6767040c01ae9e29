"""Predict the backend of `scaled_dot_product_attention` on an A100, an H100 or a B200.

Sizes may be symbolic, and are compared only where torch compares them.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from .releases import Series

AttentionBackend = Literal["cudnn", "flash", "efficient", "math"]
_HALF = ("float16", "bfloat16")
_LARGEST_BATCH = 65535
_CUDNN_WITHOUT_B200_DECODE = range(92100, 92600)  # seen with 9.24, and not with 9.20 or 9.26

UNBATCHED_SINCE = (2, 14)  # three dims are taken as a batch of one
INFINITE_MASK_SINCE = (2, 12)  # before it, cuDNN gets a mask of -65504
_BROADCAST_HEADS_SINCE = (2, 14)
_EFFICIENT_GROUPS_SINCE = (2, 14)
_COARSE_DROPOUT_SINCE = (2, 12)  # cuDNN is used only for multiples of 1/16
_CUDNN_BATCH_LIMIT_SINCE = (2, 13)
_FLASH_BATCH_LIMIT_SINCE = (2, 15)
_EFFICIENT_OFFSETS_SINCE = (2, 13)


class Platform(NamedTuple):
    capability: tuple[int, int]
    series: Series
    cudnn: int  # such as 91900


class AttentionOperand(NamedTuple):
    size: tuple[int, ...]
    last_stride: int
    offset: int
    dtype: str
    requires_grad: bool


class Attention(NamedTuple):
    query: AttentionOperand
    key: AttentionOperand
    value: AttentionOperand
    mask: AttentionOperand | None
    dropout: float
    is_causal: bool
    enable_gqa: bool
    grad_enabled: bool
    deterministic: bool

    @property
    def operands(self) -> tuple[AttentionOperand, AttentionOperand, AttentionOperand]:
        return self.query, self.key, self.value

    @property
    def training(self) -> bool:
        return self.grad_enabled and any(each.requires_grad for each in self.operands)


def prefers_cudnn(platform: Platform) -> bool:
    return platform.capability[0] in (9, 10) and platform.cudnn > 91500


def order(cudnn_first: bool) -> list[AttentionBackend]:
    others: list[AttentionBackend] = ["flash", "efficient", "math"]
    return ["cudnn", *others] if cudnn_first else [*others, "cudnn"]


def choose(
    call: Attention, platform: Platform, tried: Iterable[AttentionBackend]
) -> AttentionBackend | None:
    """Return the first of the `tried` backends that supports the call."""
    rules = {"cudnn": _cudnn_supports, "flash": _flash_supports, "efficient": _efficient_supports}
    for backend in tried:
        if backend == "math" or (_can_be_fused(call) and rules[backend](call, platform)):
            return backend
    return None


def _can_be_fused(call: Attention) -> bool:
    """Check what every fused backend needs."""
    if any(len(each.size) != 4 for each in call.operands):
        return False
    query, key, value = (each.size for each in call.operands)
    if call.mask and call.mask.last_stride != 1:
        return False
    return query[0] == key[0] and query[0] == value[0] and query[2] != 0 and key[2] != 0


def _rows_are_dense(call: Attention) -> bool:
    return all(each.last_stride == 1 for each in call.operands)


def _heads_fit(call: Attention, platform: Platform, groups: bool, uneven: bool = False) -> bool:
    """Check the head counts. With `uneven`, keys and values may be grouped differently."""
    queries, keys, values = (each.size[1] for each in call.operands)
    if call.enable_gqa and groups:
        return (uneven or keys == values) and queries % keys == 0 and queries % values == 0
    if queries == keys and queries == values:
        return True
    return platform.series >= _BROADCAST_HEADS_SINCE and keys == 1 and values == 1


def _flash_supports(call: Attention, platform: Platform) -> bool:
    query, key, value = (each.size for each in call.operands)
    return (
        call.query.dtype in _HALF
        and not call.mask
        and query[3] == key[3] == value[3] <= 256
        and not (call.is_causal and query[2] != key[2])
        and not (platform.series >= _FLASH_BATCH_LIMIT_SINCE and query[0] > _LARGEST_BATCH)
        and (_rows_are_dense(call) or query[3] == 1)
        and _heads_fit(call, platform, groups=True)
    )


def _efficient_supports(call: Attention, platform: Platform) -> bool:
    query, key, value = (each.size for each in call.operands)
    alignment = 8 if call.query.dtype in _HALF else 4
    offsets = [each.offset for each in call.operands if isinstance(each.offset, int)]
    return (
        call.query.dtype in (*_HALF, "float32")
        and query[3] == key[3]
        and all(size > 0 and size % alignment == 0 for size in (query[3], value[3]))
        and not (
            platform.series >= _EFFICIENT_OFFSETS_SINCE and any(n % alignment for n in offsets)
        )
        and _rows_are_dense(call)
        and _heads_fit(call, platform, groups=platform.series >= _EFFICIENT_GROUPS_SINCE)
    )


def _cudnn_supports(call: Attention, platform: Platform) -> bool:
    query, key = call.query.size, call.key.size
    no_decode = platform.capability[0] == 10 and platform.cudnn in _CUDNN_WITHOUT_B200_DECODE
    coarse = platform.series >= _COARSE_DROPOUT_SINCE
    return (
        call.query.dtype in _HALF
        and not call.deterministic
        and _cudnn_supports_mask(call)
        and not (coarse and call.dropout * 16 % 1)
        and not (platform.series >= _CUDNN_BATCH_LIMIT_SINCE and max(query[:2]) > _LARGEST_BATCH)
        and _cudnn_supports_head_sizes(call, platform)
        and key[2] != 1
        and not ((call.dropout or no_decode) and query[2] == 1)
        and _rows_are_dense(call)
        and _heads_fit(call, platform, groups=True, uneven=True)
    )


def _cudnn_supports_mask(call: Attention) -> bool:
    if call.mask is None:
        return True
    if call.mask.requires_grad or len(call.mask.size) not in (2, 4):
        return False
    scores = (*call.query.size[:3], call.key.size[2])
    pairs = zip(reversed(call.mask.size), reversed(scores), strict=False)
    return all(size == full or size == 1 for size, full in pairs)


def _cudnn_supports_head_sizes(call: Attention, platform: Platform) -> bool:
    sizes = (call.query.size[3], call.value.size[3])
    major = platform.capability[0]
    if any(size % 8 for size in sizes):
        return False
    if max(sizes) <= 128:
        return True
    if platform.series < (2, 14):
        return (major == 9 and max(sizes) <= 256) or (major == 10 and sizes == (192, 128))
    if major < 9 or max(sizes) > 256:
        return False
    return sizes in ((192, 128), (256, 256)) or not call.training
