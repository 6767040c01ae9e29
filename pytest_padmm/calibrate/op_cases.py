"""The sizes at which each family of ATen's ops is measured. They are drawn with a fixed seed."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

Params = dict[str, Any]
_DTYPES = ("bfloat16", "float32")
_WIDTHS = (64, 128, 320, 640, 1280, 2560, 5120)
_LENGTHS = (32, 100, 200, 448, 1000, 1792, 4000, 12288, 40960, 120000)
# The lengths of each op's rows, and the number of sizes to draw for each dtype.
_ON_ROWS: dict[str, tuple[Sequence[int], int]] = {
    **dict.fromkeys(("scale", "gelu", "silu", "where", "broadcast_add", "sliced"), (_WIDTHS, 8)),
    **dict.fromkeys(("broadcast_cast", "swap_heads", "transpose", "mixed_mul"), (_WIDTHS, 8)),
    **dict.fromkeys(("mixed_transpose", "convert", "dropout", "rand", "cat"), (_WIDTHS, 8)),
    **dict.fromkeys(("pad", "roll", "logsumexp", "nonzero", "histogram", "fft"), (_WIDTHS, 6)),
    **dict.fromkeys(("row_sum", "column_sum", "argmax", "variance"), (_WIDTHS, 24)),
    **dict.fromkeys(("short_row_sum", "short_column_sum"), ((2, 4, 8, 32, 200), 12)),
    **dict.fromkeys(("layer_norm", "rms_norm"), (_WIDTHS, 18)),
    **dict.fromkeys(("softmax", "log_softmax", "cumsum", "sort", "topk"), (_LENGTHS, 30)),
    **dict.fromkeys(("safe_softmax", "loss", "sample", "column_softmax"), (_LENGTHS, 8)),
    **dict.fromkeys(("column_cumsum", "flat_cumsum", "flat_sort", "unique"), (_WIDTHS, 6)),
}
_ON_IMAGES = (
    "batch_norm",
    "frozen_batch_norm",
    "group_norm",
    "max_pool",
    "avg_pool",
    "nearest",
    "bilinear",
)
_LOOKUPS = ("embedding", "embedding_bag", "index", "gather", "index_copy", "scatter")
_SUMS = ("index_add", "scatter_add", "scatter_max", "index_put_add")


def on_rows() -> Iterator[Params]:
    for op, power in itertools.product(("add", "copy", "fill", "sum", "cast"), range(8, 28)):
        yield {"op": op, "rows": 1 << (power - 8), "columns": 256, "dtype": "float32"}
    draw = random.Random(1)
    for (op, (lengths, count)), dtype in itertools.product(_ON_ROWS.items(), _DTYPES):
        for index in range(count):
            columns = draw.choice(lengths)
            elements = 2 ** (13 + 13.5 * (index + draw.random()) / count)
            rows = max(int(elements / columns) // 8 * 8, 8)
            yield {"op": op, "rows": rows, "columns": columns, "dtype": dtype}


def on_images() -> Iterator[Params]:
    draw = random.Random(2)
    for op, dtype, last, index in itertools.product(_ON_IMAGES, _DTYPES, (True, False), range(10)):
        channels, side = draw.choice(
            [(32, 96), (64, 60), (160, 32), (320, 16), (640, 8), (1280, 6)]
        )
        batch = max(int(2 ** (17 + 0.9 * (index + draw.random())) / channels / side**2), 1)
        sizes = {"batch": batch, "channels": channels, "side": side}
        yield {"op": op, **sizes, "channels_last": last, "dtype": dtype}


def lookups() -> Iterator[Params]:
    draw = random.Random(3)
    for op, dtype, index in itertools.product((*_LOOKUPS, *_SUMS), _DTYPES, range(30)):
        width = draw.choice((1, 8, 48, 96, 192, 320, 1280))
        rows = draw.choice((4, 40, 600, 9000, 70000, 250000, 400000))
        count = 2 ** (13 + 0.5 * (index + draw.random())) / width
        count = min(
            max(int(count) // 64 * 64, 64), 3 << 19, (160 if op == "scatter_max" else 2560) * rows
        )
        rows = min(rows, (1 << 26) // width)
        yield {"op": op, "rows": rows, "width": width, "count": count, "dtype": dtype}
    large = itertools.product((150000, 900000), (32, 64, 160), (40960, 491520), _DTYPES)
    for rows, width, count, dtype in large:
        yield {"op": "embedding_bag", "rows": rows, "width": width, "count": count, "dtype": dtype}


def tensor_lists() -> Iterator[Params]:
    sizes = [
        (4, 1 << 10),
        (200, 1 << 10),
        (20, 1 << 16),
        (150, 1 << 17),
        (40, 1 << 20),
        (6, 1 << 24),
    ]
    ops = ("scale", "add", "sqrt", "addcdiv", "norm", "adamw", "sgd")
    for op, dtype, (count, size) in itertools.product(ops, _DTYPES, sizes):
        yield {"op": op, "count": count, "size": size, "dtype": dtype}


def recurrent_layers() -> Iterator[Params]:
    draw = random.Random(4)
    for op, dtype, _ in itertools.product(("lstm", "gru"), ("float16", "tf32"), range(12)):
        yield {
            "op": op,
            "steps": draw.choice((24, 48, 96)),
            "batch": draw.choice((4, 24, 48, 160)),
            "hidden": draw.choice((192, 330, 384, 510, 640, 1280)),
            "layers": draw.choice((1, 2)),
            "dtype": dtype,
        }
