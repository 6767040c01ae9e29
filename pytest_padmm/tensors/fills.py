"""Seeded values, which do not depend on the layout or on torch's global generator."""

import torch

FILLS = ("normal", "exact")
INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOAT_DTYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
)
# Integers stay below the marker that fills their gaps.
_INTEGER_LIMIT = 63


def draw(
    size: tuple[int, ...], dtype: torch.dtype, device: torch.device, values: str, seed: int
) -> torch.Tensor:
    """Return a contiguous tensor of standard normal values, or of -2, -1, 1 and 2 if "exact"."""
    generator = torch.Generator(device).manual_seed(seed)
    if values == "exact":
        drawn = torch.randint(-2, 2, size, dtype=torch.int8, device=device, generator=generator)
        drawn = torch.where(drawn < 0, drawn, drawn + 1)
    else:
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        drawn = torch.randn(size, dtype=wide, device=device, generator=generator)
        if not dtype.is_floating_point:
            drawn.mul_(16).round_().clamp_(-_INTEGER_LIMIT, _INTEGER_LIMIT)
    if not dtype.is_signed:
        drawn.abs_()
    return drawn.to(dtype)
