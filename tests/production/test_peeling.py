"""A peeled kernel writes what Inductor's own does, in any launch config.

Both are launched on the same memory: on a GPU, or else under Triton's interpreter.
"""

import ast
import re
import runpy

import pytest
import torch

from pytest_padmm.production.reductions import peeling
from pytest_padmm.simulate.triton_interpreter import interpreting

pytestmark = [
    pytest.mark.padmm(targets=["sm_90", "cuda"]),
    pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning"),  # in masked lanes
]
ROWS, LENGTH, STRIDE = 3, 261, 320
# The last two leave no whole block: one to a rotated loop, the other to any.
CONFIGS = [(1, 64), (2, 128), (1, 256), (1, 512)]
DTYPES = {"*fp32": torch.float32, "*i64": torch.int64}
IMPORTS = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers
"""


def centred(x):
    return x - x.amax(-1, keepdim=True)


def in_place(x):
    x.sub_(x.sum(-1, keepdim=True))


# With each function, how many of its loops there are, and how many are rotated.
FUNCTIONS = {
    "sum": (lambda x: x.sum(-1), 1, 0),
    "odd result": (centred, 2, 1),
    "padded result": (in_place, 2, 0),
    "by column": (lambda x: centred(x) * torch.arange(LENGTH, device=x.device), 2, 1),
    "first of equals": (lambda x: (x + 1, (x + 1).argmax(-1)), 1, 1),
    "variance": (lambda x: (x + 1, (x + 1).var(-1)), 1, 0),
    "scan": (lambda x: x.cumsum(-1), 1, 0),
}


def memory_after(source, signature, config, device, folder):
    """It is twice as long as is needed, so that a write past the end shows."""
    # Triton 3.6's interpreter cannot loop up to a variable with NumPy 2.4 or later.
    source = source.replace("r0_numel, R0_BLOCK)", f"{LENGTH}, R0_BLOCK)")
    (file := folder / f"kernel_{abs(hash(source))}.py").write_text(IMPORTS + source)
    kernel = runpy.run_path(str(file))[re.search(r"def (triton\w+)", source)[1]]
    torch.manual_seed(0)
    memory = [
        torch.randint(-9, 9, (2 * ROWS * STRIDE,), dtype=DTYPES[kind]).to(device)
        for kind in signature.values()
        if kind.startswith("*")
    ]
    with interpreting():
        kernel[(-(-ROWS // config[0]),)](*memory, ROWS, LENGTH, *config)
    return memory


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_values_are_the_same(name, inductor, strided, padmm_target, tmp_path):
    fn, loops, rotated = FUNCTIONS[name]
    x = strided((ROWS, STRIDE), dtype=torch.float32)[:, :LENGTH]
    looped = {"triton.persistent_reductions": False}
    text = inductor(fn, x, options=looped).code.kernels[0].text
    signature = ast.literal_eval(re.search(r"'signature': (\{.*?\})", text)[1])
    stock = "".join(re.findall(r"@triton\.jit\n.*\n(?:    .*\n|\n)+", text + "\n"))
    ours = peeling.peel_loops(stock)
    assert (ours.count("tl.range("), ours.count("% r0_numel")) == (2 * loops, rotated)
    for config in CONFIGS:
        found, expected = (
            memory_after(each, signature, config, padmm_target.device, tmp_path)
            for each in (ours, stock)
        )
        torch.testing.assert_close(found, expected)


def test_a_row_of_dynamic_length_is_left(inductor, strided):
    x = strided((ROWS, 5 * LENGTH), dtype=torch.float32)
    torch._dynamo.mark_dynamic(x, 1)
    text = inductor(centred, x).code.kernels[0].text
    assert "tl.range(" in text
    assert peeling.peel_loops(text) == text
