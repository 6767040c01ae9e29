"""Name what differs between two kernels of the same sizes: a mask, a layout or a backend."""

from collections.abc import Iterator

from ...cost.counts import CountedKernel

# What to say when a kernel gains a trait, and when it loses it.
_CHANGES = {
    "bias": ("attention now reads a mask", "attention no longer reads a mask"),
    "causal": ("attention is now causal", "attention lost is_causal, so it computes every score"),
    "dropout": ("attention now has dropout", "attention no longer has dropout"),
    "channels_first": ("the channels-last layout is lost", "the layout is now channels-last"),
    "channels_last": ("the layout is now channels-last", "the channels-last layout is lost"),
    "symbolic": ("sizes are now symbolic, so loads are not vectorised", "sizes are now static"),
    "transposed": ("a tensor is now read across its layout", "a tensor is now read in order"),
    "strided": ("a tensor is no longer contiguous", "a tensor is now contiguous"),
}
_LABELS = {"bias": "masked", "channels_first": "channels-first", "channels_last": "channels-last"}
_ORDERS = {"n": "row-major", "t": "column-major"}


def what_changed(before: CountedKernel, now: CountedKernel) -> str | None:
    """Return None if nothing of this kind differs, or if the sizes or the dtype do."""
    if (before.shape, before.dtype) != (now.shape, now.dtype):
        return None
    was, has = set(_features(before)), set(_features(now))
    found = [_CHANGES[each][each in was] for each in _CHANGES if each in was ^ has]
    if _kept_share(before) != _kept_share(now):
        found.append(f"the mask keeps {_kept_share(now)} of the blocks, not {_kept_share(before)}")
    if before.kind == "attention" and before.op != now.op:
        found.append(f"{before.op} became {now.op}")
    for side, old, new in zip(("left", "right"), before.layout, now.layout, strict=False):
        if old != new:
            found.append(f"the {side} operand is now {_ORDERS[new]}")
    return "; ".join(dict.fromkeys(found)) or None


def labels(kernel: CountedKernel, other: CountedKernel) -> str:
    """Return the words that tell a kernel from another that would print the same."""
    theirs = set(_features(other))
    words = [_LABELS.get(each, each) for each in _features(kernel) if each not in theirs]
    if _kept_share(kernel) != _kept_share(other):
        words.append(f"{_kept_share(kernel)} of the blocks")
    if kernel.layout != other.layout:
        words.append(" by ".join(map(_ORDERS.__getitem__, kernel.layout)))
    return f" ({', '.join(words)})" if words else ""


def _features(kernel: CountedKernel) -> Iterator[str]:
    if kernel.kind == "convolution":  # whose "strided" and "transposed" are no layouts
        yield "channels_first" if "channels_first" in kernel.traits else "channels_last"
        return
    yield from (each for each in kernel.traits if each in _CHANGES)
    if "scalar access" in kernel.arithmetic:
        yield "symbolic"
    if "transposed" in kernel.traffic:
        yield "transposed"


def _kept_share(kernel: CountedKernel) -> str:
    if kernel.kind != "attention" or "score" not in kernel.arithmetic:
        return "100%"
    batch, heads, queries, keys, _ = kernel.shape
    return f"{kernel.arithmetic['score'] / max(batch * heads * queries * keys, 1):.0%}"
