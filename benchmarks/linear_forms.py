"""Time the matmuls of each form of an aligned layer on a GPU, beside the plain one and the twin.

    python benchmarks/linear_forms.py

The rates in `production/alignment/linear_forms.py` are read off this table. The copies around a
matmul are left out, since Inductor fuses most of them.
"""

import functools
import itertools

import torch
import torch.nn.functional as F

from pytest_padmm.compile import gpu_timer
from pytest_padmm.production.alignment.linear_forms import MOST_FOLDED_ROWS, fold_factor

ROWS = (1, 8, 16, 32, 512, 8192)
ODD_N = [(2048, 49155), (768, 50258), (2048, 5461), (1024, 2730), (256, 1001)]
ODD_K = [(13697, 4096), (5461, 2048), (2730, 1024), (3420, 1280), (1001, 256)]


def matmuls(m, k, n):
    """Yield each form's name and the sizes of its matmul."""
    yield "plain", (m, k, n)
    yield "twin", (m, k + -k % 64, n + -n % 64)
    if n % 8:
        yield "split's second matmul", (m, k, 64)
        yield "transposed", (n, k, m + -m % 8)
    elif m * (factor := fold_factor(k, 2)) <= 2 * MOST_FOLDED_ROWS:
        yield "folded", (m * factor, k * factor, n // factor)


def main():
    timer = gpu_timer.timer("cuda")
    random = functools.partial(torch.randn, dtype=torch.bfloat16, device="cuda")

    def time_us(m, k, n):
        return timer.measure(functools.partial(F.linear, random(m, k), random(n, k))).median_us

    print(f"{torch.cuda.get_device_name()}; control, 8192 cubed: {time_us(*[8192] * 3):.0f} us")
    for (k, n), m in itertools.product(ODD_N + ODD_K, ROWS):
        times = (f"{name} {time_us(*sizes):.1f}" for name, sizes in matmuls(m, k, n))
        print(f"{m}x{k}x{n}:", ", ".join(times))


if __name__ == "__main__":
    main()
