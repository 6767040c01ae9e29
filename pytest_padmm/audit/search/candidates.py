"""Use the cost estimate to choose the plans for a matmul that are worth compiling and timing."""

from msgspec.structs import replace

from ...cost.price import estimate
from ...cost.price.rates import Rates
from ...matmuls.records import Matmul
from ...rules import plans
from ...rules.plans import Treatment
from ...rules.rounding import VECTOR_BYTES
from ..ranking import kernels

_MAX_PADDINGS = 4
# The estimate may be off by this factor, and by this much for the launches of a small matmul.
_SLACK, _SLACK_US = 1.25, 10.0
# With few rows or columns a template can beat the library. Otherwise it is this much slower.
_SKINNY, _TEMPLATE_LAG = 128, 1.3
_WORTH_TUNING_US = 20.0


def treatments(matmul: Matmul, rates: Rates, tf32: bool) -> list[Treatment]:
    """List the paddings that come near the best estimate, and the forms that copy no operand."""
    signature = matmul.signature
    estimates = {
        treatment: _estimate_us(matmul, treatment, rates, tf32)
        for treatment in plans.paddings(signature, matmul.misalignment)
    }
    limit = _SLACK * min(estimates.values()) + _SLACK_US
    near = (each for each in estimates if estimates[each] <= limit and each != matmul.treatment)
    paddings = sorted(near, key=estimates.__getitem__)[:_MAX_PADDINGS]
    forms = plans.other_forms(signature, matmul.misalignment)
    # A transposed result has rows of M elements, which a dynamic M does not keep aligned.
    forms = [each for each in forms if each.form != "transposed" or "m" not in matmul.dynamic]
    return [*paddings, *forms]


def template_may_win(matmul: Matmul, best_us: float, aligned_us: float) -> bool:
    """Return whether a template is worth the seconds that tuning it takes.

    A template stores odd rows well, but loads them as slowly as any kernel.
    """
    m, _, n = matmul.signature.shape
    if min(m, n) <= _SKINNY:
        return best_us > _WORTH_TUNING_US
    rows = (max(strides[-2:]) for _, strides in matmul.lowered_operands[-2:])
    loads_well = all(row * matmul.dtype.itemsize % VECTOR_BYTES == 0 for row in rows)
    return loads_well and best_us > max(_TEMPLATE_LAG * aligned_us, _WORTH_TUNING_US)


def _estimate_us(matmul: Matmul, treatment: Treatment, rates: Rates, tf32: bool) -> float:
    signature, (more_m, more_k, more_n) = matmul.signature, treatment.padding
    m, k, n = map(sum, zip(signature.shape, treatment.padding, strict=True))
    padded = kernels.kernel_for_signature(signature._replace(shape=(m, k, n)), rates, tf32)
    copied = 0  # elements
    if more_m or more_k:
        copied += m * k
    if more_k or more_n:
        copied += k * n
    if more_n and matmul.exposed:
        copied += m * n
    moved = 2 * (signature.batch or 1) * copied * estimate.itemsize(signature.dtype)
    plain = replace(padded, traits=(), pad_bytes=moved)
    return estimate.time_us(plain, rates) + estimate.padding_us(plain, rates)
