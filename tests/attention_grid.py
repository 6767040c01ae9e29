"""Calls of scaled_dot_product_attention over all that its choice of backend depends on.

`python tests/attention_grid.py FILE` records torch's choice for each on the GPU of the machine.
"""

import contextlib
import functools
import itertools
import json
import sys
import warnings
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

LETTERS = {"MATH": "m", "FLASH_ATTENTION": "f", "EFFICIENT_ATTENTION": "e", "CUDNN_ATTENTION": "c"}
NO_BACKEND = "-"
DTYPES = ("float16", "bfloat16", "float32", "float64")
HEADS = [(n, n) for n in (1, 8, 20, 64, 66, 72, 128, 136, 192, 256, 264, 512)]
HEADS += [(192, 128), (64, 128), (96, 60), (256, 128)]
MASKS = (None, "causal", "bool", "float", "learned", "2d", "3d", "row", "strided")
LENGTHS = ((1, 1), (1, 128), (128, 1), (128, 128), (77, 77), (64, 200))
GROUPS = ("same", "grouped", "broadcast")
ODDITIES = (
    *("deterministic", "warn_only", "3d", "5d", "strided", "one_batch", "empty", "uneven_groups"),
    *("no_grad", "long", "many_batches", "transposed"),
    *("only_f", "only_e", "only_c", "only_m", "only_fe", "only_ecm", "first_ef", "first_mc"),
)


class Case(NamedTuple):
    dtype: str
    head: tuple[int, int]  # of query and key, and of value
    mask: str | None
    lengths: tuple[int, int]  # of query, and of key and value
    dropout: float
    groups: str
    training: bool
    oddity: str | None = None


def cases():
    both = (False, True)
    plain = itertools.product(DTYPES, HEADS, MASKS, LENGTHS, (0.0, 0.1), GROUPS, both, [None])
    odd = itertools.product(
        DTYPES[1:3], HEADS[3:5], MASKS[:5], LENGTHS[1:4], (0.0, 0.1), GROUPS[:2], both, ODDITIES
    )
    return [Case(*each) for each in itertools.chain(plain, odd)]


@functools.cache
def _tensor(device, dtype, size, grad=False, step=1, transposed=False):
    """Its elements are never read, so a large one is a view of few."""
    size = (*size[:-1], size[-1] * step)
    if transposed:
        size = (size[0], size[2], size[1], size[3])
    few = [1 if n > 4096 and dim < len(size) - 1 else n for dim, n in enumerate(size)]
    tensor = torch.empty(few, dtype=dtype, device=device).expand(size)
    tensor = tensor.as_strided(
        (*size[:-1], size[-1] // step), (*tensor.stride()[:-1], step)
    ).detach()
    return (tensor.transpose(1, 2) if transposed else tensor).detach().requires_grad_(grad)


def arguments(case, device="cuda"):
    """Those of `scaled_dot_product_attention`, by name."""
    dtype, odd = getattr(torch, case.dtype), case.oddity
    queries, keys = (n * 1024 if odd == "long" and n > 1 else n for n in case.lengths)
    keys *= odd != "empty"
    batch = 70000 if odd == "many_batches" else 2
    heads = {"same": 4, "grouped": 2, "broadcast": 1}[case.groups]

    def operand(batch, heads, length, width):
        lead = {"3d": (heads,), "5d": (3, batch, heads)}.get(odd, (batch, heads))
        step = 1 + (odd == "strided")
        size = (*lead, length, width)
        return _tensor(device, dtype, size, case.training, step, odd == "transposed")

    size = {"2d": (queries, keys), "3d": (4, queries, keys), "row": (batch, 1, 1, keys)}.get(
        case.mask, (1, queries, keys) if odd == "3d" else (batch, 1, queries, keys)
    )
    mask = None
    if case.mask not in (None, "causal"):
        kind = torch.bool if case.mask == "bool" else dtype
        mask = _tensor(device, kind, size, case.mask == "learned", 1 + (case.mask == "strided"))
    shared = 1 if odd == "one_batch" else batch
    return {
        "query": operand(batch, 4, queries, case.head[0]),
        "key": operand(shared, heads, keys, case.head[0]),
        "value": operand(shared, 1 if odd == "uneven_groups" else heads, keys, case.head[1]),
        "attn_mask": mask,
        "dropout_p": case.dropout,
        "is_causal": case.mask == "causal",
        "enable_gqa": case.groups == "grouped",
    }


@contextlib.contextmanager
def settings(case):
    kind, _, letters = (case.oddity or "").partition("_")
    by_letter = {letter: getattr(SDPBackend, name) for name, letter in LETTERS.items()}
    with contextlib.ExitStack() as stack:
        if kind in ("only", "first"):
            stack.enter_context(sdpa_kernel([by_letter[each] for each in letters], kind == "first"))
        elif case.oddity in ("deterministic", "warn_only"):
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=case.oddity == "warn_only")
        elif case.oddity == "no_grad":
            stack.enter_context(torch.no_grad())
        yield


def choices(choose, grid, device="cuda"):
    """One letter for each case. `choose` gives an `SDPBackend`'s number, or raises for none."""
    letters = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in grid:
            given = arguments(case, device)
            with settings(case):
                try:
                    letters.append(LETTERS[SDPBackend(choose(**given)).name])
                except RuntimeError as error:
                    if not str(error).startswith(("No available kernel", "No viable backend")):
                        raise
                    letters.append(NO_BACKEND)
    return "".join(letters)


def by_rule(gpu, grid):
    """The choices of a simulated GPU."""
    from pytest_padmm.simulate import attention

    numbers = {name.split("_")[0].lower(): getattr(SDPBackend, name).value for name in LETTERS}

    def choose(**given):
        return numbers[attention.backend(gpu, attention.described(**given))]

    with attention.in_its_order(gpu):
        return choices(choose, grid, "meta")


if __name__ == "__main__":
    found = choices(torch._fused_sdp_choice, cases())
    record = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "cudnn": torch.backends.cudnn.version(),
        "choices": [found[start : start + 648] for start in range(0, len(found), 648)],
    }
    with open(sys.argv[1], "w") as file:
        json.dump(record, file, indent=1)
