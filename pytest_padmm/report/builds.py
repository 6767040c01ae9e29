"""Say when two results come from different builds of torch or cuDNN."""

from ..gate.schema.baselines import Versions


def difference(before: Versions, now: Versions, subject: str = "the baseline") -> str | None:
    """Describe how the builds differ. An older baseline does not say which cuDNN it had."""
    pairs = [(f"torch {before.torch}", f"torch {now.torch}")]
    if before.torch == now.torch:  # a wheel's version may not name its CUDA
        pairs.append((f"CUDA {before.cuda or 'none'}", f"CUDA {now.cuda or 'none'}"))
    if before.cudnn and now.cudnn:
        pairs.append((_cudnn(before.cudnn), _cudnn(now.cudnn)))
    if not (differing := [pair for pair in pairs if pair[0] != pair[1]]):
        return None
    was, is_now = (" and ".join(side) for side in zip(*differing, strict=True))
    return (
        f"{subject} is from another build ({was}; this run has {is_now}), "
        "which can cause a change or hide one"
    )


def _cudnn(version: int) -> str:
    major, rest = divmod(version, 10_000 if version >= 90_000 else 1000)
    return f"cuDNN {major}.{rest // 100}.{rest % 100}"
