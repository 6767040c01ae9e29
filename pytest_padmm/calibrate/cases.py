"""The microbenchmarks as data: one op at one size each. None is taken from a model."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from . import op_cases


class Microbenchmark(msgspec.Struct, frozen=True):
    family: str
    params: dict[str, Any]


def microbenchmarks() -> list[Microbenchmark]:
    families = {
        "matmul": _matmuls,
        "weight-only matmul": _weight_only_matmuls,
        "aten": op_cases.on_rows,
        "image": op_cases.on_images,
        "lookup": op_cases.lookups,
        "tensor list": op_cases.tensor_lists,
        "recurrent": op_cases.recurrent_layers,
        "convolution": _convolutions,
        "attention": _attentions,
        "flex attention": _flex_attentions,
        "compiled": _compiled,
    }
    listed = [Microbenchmark(name, each) for name, cases in families.items() for each in cases()]
    # Matmuls that some GPUs lack go last, so that a crash does not lose the common ones.
    return sorted(listed, key=lambda each: _is_rare(each.family, each.params))


def _is_rare(family: str, params: dict[str, Any]) -> bool:
    if family == "weight-only matmul":
        return True
    return family == "matmul" and ("groups" in params or "8" in params["dtype"])


def _matmul(
    m: int, k: int, n: int, dtype: str = "bfloat16", layout: str = "nt", **more: int
) -> dict[str, Any]:
    """Describe a matmul. `layout` has a letter for each operand: n is row-major, t transposed."""
    return {"m": m, "k": k, "n": n, "dtype": dtype, "layout": layout, **more}


def _grow(shape: Sequence[int], axis: int, extra: int) -> list[int]:
    return [size + extra if index == axis else size for index, size in enumerate(shape)]


def _matmuls() -> Iterator[dict[str, Any]]:
    layouts = ("nt", "nn", "tn")
    draw = random.Random(0)
    widths = (64, 128, 320, 512, 640, 896, 1280, 1792, 2560, 3328, 4608, 7168, 12288, 40960)
    rows = (1, 4, 8, 24, 56, 128, 200, 384, 640, 1024, 1536, 2560, 5120, 10240, 24576, 131072)

    def draw_shapes(count: int, max_terms: float) -> Iterator[tuple[int, int, int, str]]:
        """Yield sizes of a linear layer's forward matmul, or of one of its two gradients."""
        while count:
            m, k, n = draw.choice(rows), draw.choice(widths), draw.choice(widths)
            if m * k * n <= max_terms and max(m * k, k * n, m * n) <= 3e8:
                count -= 1
                layout = draw.choice(layouts)
                yield (n, m, k, layout) if layout == "tn" else (m, k, n, layout)

    for m, k, n, layout in draw_shapes(700, 4e11):
        yield _matmul(m, k, n, "bfloat16", layout, bias=int(layout == "nt" and draw.random() < 0.5))
    for dtype, count, max_terms in [
        ("float16", 20, 2e11), ("tf32", 120, 1e11), ("float32", 140, 3e10), ("float64", 20, 2e10),
    ]:  # fmt: skip
        for m, k, n, layout in draw_shapes(count, max_terms):
            yield _matmul(m, k, n, dtype, layout)
    for dtype, (m, k, n, _) in itertools.product(
        ("float8_e4m3fn", "int8"), list(draw_shapes(60, 4e11))
    ):
        if m > 16 and k % 16 == n % 16 == 0:
            yield _matmul(m, k, n, dtype)
    cubes = [(side,) * 3 for side in (256, 1024, 2048, 4096, 8192)]
    for (m, k, n), dtype in itertools.product(
        [*cubes, (32, 4096, 8192), (8192, 1024, 4096)], ("bfloat16", "float8_e4m3fn", "int8")
    ):
        yield _matmul(m, k, n, dtype)
    # Each size in turn is misaligned, in each layout.
    shapes = [(4096, 1536, 4096), (2560, 896, 40960), (2560, 40960, 896), (40960, 2560, 896)]
    shapes += [(1024, 1024, 1024), (16, 2560, 16384), (8192, 2560, 640)]
    for shape, layout, axis, extra in itertools.product(shapes, layouts, range(3), (1, 2, 4)):
        m, k, n = _grow(shape, axis, extra)
        yield _matmul(m, k, n, "bfloat16", layout)
    for shape, layout, extra in itertools.product(shapes, layouts, (0, 8)):
        yield _matmul(shape[0] + extra, shape[1] + extra, shape[2] + extra, "bfloat16", layout)
    for dtype, axis, extra in itertools.product(
        ("float16", "tf32", "float32"), range(3), (0, 1, 2)
    ):
        m, k, n = _grow((2560, 2560, 2560), axis, extra)
        yield _matmul(m, k, n, dtype)
    for (m, k, n), extra in itertools.product(shapes[:2], (1, 2, 4)):
        yield _matmul(m, k, n + extra, bias=1)
        yield _matmul(m, k + extra, n, bias=1)
    batches = [(256, 384, 64), (96, 640, 64), (48, 1024, 128), (512, 128, 64), (768, 50, 32)]
    batches += [(256, 201, 64), (8, 2048, 128), (4096, 24, 128), (2048, 56, 32)]
    for (batch, s, d), dtype in itertools.product(batches, ("bfloat16", "float32", "tf32")):
        yield _matmul(s, d, s, dtype, "nt", batch=batch)
        yield _matmul(s, s, d, dtype, "nn", batch=batch)
        yield _matmul(s, s, d, dtype, "tn", batch=batch)
    for m, k, n in [(32, 1, 640), (64, 1, 2048), (7, 13, 5), (8, 1280, 3)]:
        yield from (_matmul(m, k, n, dtype) for dtype in ("bfloat16", "float32"))
    for (m, k, n), groups, layout in itertools.product(
        [
            (6144, 1280, 5120),
            (6144, 2560, 1280),
            (1024, 512, 512),
            (24576, 1792, 896),
            (256, 2560, 4608),
        ],
        (4, 16, 64),
        layouts,
    ):
        yield _matmul(m, k, n, "bfloat16", layout, groups=groups)


def _weight_only_matmuls() -> Iterator[dict[str, Any]]:
    shapes = [(2560, 2560), (1280, 12288), (7168, 4608)]
    for bits, m, (k, n) in itertools.product((8, 4), (1, 8, 48, 320), shapes):
        yield {"m": m, "k": k, "n": n, "bits": bits}


def _convolutions() -> Iterator[dict[str, Any]]:
    def case(
        batch: int, inputs: int, outputs: int, size: list[int], kernel: int | list[int],
        stride: int = 1, groups: int = 1, last: bool = True, dtype: str = "bfloat16",
    ) -> dict[str, Any]:  # fmt: skip
        window = [kernel] * len(size) if isinstance(kernel, int) else kernel
        return {
            "batch": batch, "inputs": inputs, "outputs": outputs, "size": size, "kernel": window,
            "stride": stride, "groups": groups, "channels_last": last and len(size) > 1,
            "padding": window[-1] // 2 if window[-1] > stride else 0, "dtype": dtype,
        }  # fmt: skip

    for channels, side in [(32, 96), (64, 64), (160, 32), (320, 16), (640, 8)]:
        square = [side, side]
        yield case(96, channels, channels, square, 3)
        yield case(96, channels, 2 * channels, square, 3, 2)
        yield case(96, channels, 2 * channels, square, 1)
        for last in (True, False):
            yield case(48, channels, 2 * channels, square, 2, 2, last=last)
            yield case(48, channels, channels, square, 7, groups=channels, last=last)
            yield case(48, channels, channels, square, 3, groups=channels, last=last)
        yield case(48, channels, channels, square, 3, last=False)
    for last in (True, False):
        yield case(96, 3, 32, [192, 192], 3, 2, last=last)
        yield case(48, 3, 64, [256, 256], 7, 2, last=last)
        yield case(48, 3, 128, [256, 256], 4, 4, last=last)
        yield case(48, 3, 640, [256, 256], 16, 16, last=last)
        yield case(24, 3, 1280, [252, 252], 14, 14, last=last)
        yield case(16, 3, 896, [384, 384], 32, 32, last=last)
        yield case(32, 256, 256, [32, 32], 3, groups=8, last=last)
        yield case(32, 128, 128, [32, 32], 3, last=last, dtype="tf32")
        for side, outputs, window, stride in [
            (192, 32, 3, 2),
            (256, 64, 7, 2),
            (96, 96, 3, 1),
            (256, 640, 16, 16),
        ]:
            yield case(40, 3, outputs, [side, side], window, stride, last=last, dtype="tf32")
        for channels, side in [(32, 64), (128, 32), (384, 12)]:
            yield case(32, channels, channels, [side, side], 3, last=last, dtype="float32")
    yield case(96, 24, 48, [96, 96], 3)
    yield case(96, 30, 50, [48, 48], 3)
    yield case(48, 96, 96, [64, 64], 5, 2, groups=96)
    yield case(2, 64, 64, [16, 16], 3)
    yield case(4, 1, 384, [96000], 10, 5)
    yield case(16, 1, 128, [32000], 16, 8)
    yield case(4, 384, 384, [19199], 3, 2)
    yield case(4, 640, 640, [19199], 8, 8)
    yield case(8, 384, 384, [2399], 4, 4)
    yield case(6, 128, 1024, [2400], 3)
    yield case(6, 1024, 1024, [2400], 3, 2)
    yield case(6, 1024, 1024, [600], 128, groups=16)
    yield case(6, 640, 640, [399], 64, groups=16)
    # cuDNN's kernel for a grouped 1-D convolution depends on the channels of a group.
    for each, window in itertools.product((16, 24, 32, 48, 56, 80, 96), (3, 19, 96)):
        yield case(6, 8 * each, 8 * each, [700], window, groups=8)
    for each, window, length in [(48, 41, 2000), (48, 160, 300), (64, 19, 2000), (8, 41, 2000)]:
        yield case(4, 12 * each, 12 * each, [length], window, groups=12)
    draw = random.Random(7)
    for each, groups, window in itertools.product((40, 48, 64, 80), (8, 16), (64, 120, 136)):
        length = draw.choice((250, 450, 900))
        yield case(
            draw.choice((2, 6, 12)), groups * each, groups * each, [length], window, groups=groups
        )
    yield case(8, 2048, 2048, [1024], 4, groups=2048)
    yield case(8, 640, 640, [1200], 31, groups=640)
    for channels, side, window in [(80, 60, 7), (224, 30, 5), (448, 15, 7), (896, 7, 7)]:
        yield case(80, channels, channels, [side, side], window, groups=channels)
    yield case(1536, 3, 1024, [2, 16, 16], [2, 16, 16], 16, last=False)
    yield case(1024, 3, 1536, [2, 14, 14], [2, 14, 14], 14, last=False)
    for last, (channels, frames, side) in itertools.product(
        (True, False), [(48, 12, 48), (96, 8, 32), (192, 4, 16), (384, 4, 8)]
    ):
        yield case(6, channels, channels, [frames, side, side], 3, last=last)
    for each, side, last in itertools.product((12, 24, 48, 56, 112), (8, 20, 48), (True, False)):
        channels = each * draw.choice((4, 6, 10, 20))
        batch = max(2 ** draw.randrange(21, 25) // (channels * side**2), 1)
        square, stride = [side, side], draw.choice((1, 1, 2))
        yield case(batch, channels, channels, square, 3, stride, channels // each, last)
    # The strided ones also stand for transposed convolutions, whose passes are these in reverse.
    draw = random.Random(5)
    for index in range(280):
        inputs = draw.choice((16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024))
        outputs = max(int(inputs * draw.choice((0.25, 0.5, 1, 1, 1, 2, 4))), 16)
        side = draw.choice([n for n in (6, 12, 16, 24, 32, 48, 64, 96, 192) if n * inputs < 25000])
        batch = max(int(2 ** draw.uniform(19, 25.5)) // (side**2 * max(inputs, outputs)), 1)
        window, stride = draw.choice([(1, 1), (1, 1), (3, 1), (3, 1), (3, 1), (3, 2), (4, 2)])
        dtype = "tf32" if index % 5 < 2 else "bfloat16"
        size = [side, side] if index % 7 else [side * side]
        groups = 1
        if index % 10 in (3, 8) and len(size) == 2:
            window, outputs = draw.choice((3, 3, 5, 7)), inputs
            groups = inputs if index % 40 > 10 else inputs // 8
        yield case(batch, inputs, outputs, size, window, stride, groups, draw.random() < 0.5, dtype)


def _attentions() -> Iterator[dict[str, Any]]:
    shapes: list[tuple[int, int, int, int, dict[str, Any]]] = [
        (8, 16, 384, 64, {}), (4, 16, 2048, 64, {}), (48, 16, 200, 64, {}), (8, 8, 128, 64, {}),
        (8, 16, 640, 64, {"causal": 1}), (2, 16, 4096, 64, {"causal": 1}),
        (8, 16, 384, 128, {}), (2, 16, 2048, 128, {}), (2, 16, 4096, 128, {"causal": 1}),
        (6, 16, 640, 128, {"causal": 1, "groups": 4}),
        (6, 24, 640, 64, {"causal": 1, "groups": 4}),
        (12, 16, 640, 64, {"bias": 1}), (6, 16, 640, 128, {"bias": 1}),
        (12, 16, 640, 64, {"dropout": 1}), (12, 16, 640, 64, {"dropout": 1, "causal": 1}),
        (12, 16, 640, 64, {"dropout": 1, "bias": 1}),
        (6, 8, 640, 256, {"causal": 1}), (6, 8, 640, 256, {"bias": 1}),
        (24, 16, 320, 72, {}), (2, 16, 1536, 80, {}), (1, 16, 320, 80, {}), (8, 16, 1024, 96, {}),
        (16, 16, 640, 32, {}), (12, 16, 160, 64, {"keys": 1280}), (16, 32, 1, 128, {"keys": 2048}),
        (24, 16, 384, 64, {"bias": 2}), (24, 16, 384, 64, {"bias": 2, "dropout": 1}),
    ]  # fmt: skip
    draw = random.Random(6)
    for index in range(48):
        heads, size = draw.choice((6, 10, 20, 40)), draw.choice((64, 64, 128))
        more: dict[str, Any] = {draw.choice(("causal", "bias", "keys")): 1}
        if index % 2:  # a step of decoding
            more = {"keys": draw.choice((160, 640, 1536, 3072, 6144))}
            more |= draw.choice(({}, {"groups": 2}, {"bias": 1}))
            shapes.append((draw.choice((1, 3, 12, 40)), heads, 1, size, more))
        else:
            queries = draw.choice((56, 96, 192, 288, 576, 1152, 3072))
            more = {"keys": draw.choice((80, queries))} if "keys" in more else more
            shapes.append(
                (max(int(2 ** draw.uniform(9, 14)) // queries, 1), heads, queries, size, more)
            )
    backends = [("cudnn", "bfloat16"), ("flash", "bfloat16")]
    backends += [("efficient", "bfloat16"), ("efficient", "float32")]
    unsupported = {"flash": "bias", "efficient": "groups"}
    # A bias of 1 is a mask that the heads share, and one of 2 is learned for each head.
    for (batch, heads, queries, size, more), (backend, dtype) in itertools.product(
        shapes, backends
    ):
        if unsupported.get(backend) in more or (backend == "cudnn" and more.get("bias") == 2):
            continue
        sizes = {"batch": batch, "heads": heads, "queries": queries, "head_size": size}
        yield {"backend": backend, "dtype": dtype, **sizes, **more}


def _flex_attentions() -> Iterator[dict[str, Any]]:
    shapes = [(2, 20, 6144, 6144, 64), (1, 20, 3072, 3072, 128), (6, 10, 1024, 1024, 64)]
    shapes += [(12, 20, 1, 3072, 128), (2, 10, 1, 6144, 64)]
    for shape, window in itertools.product(shapes, (256, 768, 1 << 20)):
        names = ("batch", "heads", "queries", "keys", "head_size")
        yield {**dict(zip(names, shape, strict=True)), "window": window}


def _compiled() -> Iterator[dict[str, Any]]:
    def case(op: str, rows: int, columns: int, backward: bool = False) -> dict[str, Any]:
        return {"op": op, "rows": rows, "columns": columns, "backward": backward}

    pointwise = [case("add", rows, 1024) for rows in (1, 1024, 6144, 65536)]
    pointwise += [case(op, 16384, 2561) for op in ("pad", "unpad", "bias")]
    names = ["cast", "transpose", "gelu", "gelu_tanh", "swiglu", "rotate", "gather", "scatter"]
    names += ["dropout", "channels_last", "few_channels_last"]
    names += ["multiply_adds", "exps", "tanhs", "erfs", "divisions", "sines", "max_pool"]
    names += ["multiply_adds_float64", "exps_float64", "tanhs_float64", "casts_float64"]
    pointwise += [case(name, 16384, 2048) for name in names]
    pointwise += [case("scatter_few", rows, 1024) for rows in (256, 2048)]
    pointwise += [case("channels_last", 2560, 2400), case("mixed_add", 9600, 640)]
    pointwise += [case("max_pool", 32768, 2048, True), case("mixed_add", 115200, 160)]
    reductions = [
        case("layer_norm", 10240, 1280, True), case("layer_norm", 131072, 128, True),
        case("cross_entropy", 3072, 40961, True), case("cross_entropy", 1536, 131072, True),
        case("batch_norm", 393216, 64, True), case("softmax", 65536, 640, True),
        case("layer_norm", 2560, 2560), case("softmax", 2048, 16384), case("sum", 16384, 2048),
        case("column_sum", 10240, 896), case("column_sum", 10240, 3328),
        case("column_sum", 131072, 128), case("column_sum", 2560, 40961),
        case("row_sum", 16384, 2048), case("rms_norm", 6144, 2560, True),
        case("layer_norm", 262144, 80, True), case("layer_norm", 65536, 224, True),
        case("bias_gelu", 131072, 320, True), case("bias_gelu", 10240, 3328, True),
        case("column_sum", 262144, 80), case("softmax_dropout", 98304, 640, True),
        case("cross_entropy", 3072, 40964, True), case("softmax", 49152, 601, True),
        case("mixed_layer_norm", 12800, 1280, True), case("mixed_layer_norm", 115200, 160, True),
        case("mixed_layer_norm", 38400, 640), case("layer_norm", 6144, 3410, True),
    ]  # fmt: skip
    pointwise += [case(op, rows, 1280) for op in ("swiglu", "gelu", "cast") for rows in (96, 2560)]
    reductions += [
        case("layer_norm", 24, 2560), case("rms_norm", 640, 4608), case("rms_norm", 12288, 1792),
        case("layer_norm", 2560, 640, True), case("softmax", 24, 120000),
        case("cross_entropy", 2560, 40960, True),
        case("batch_norm", 24576, 320, True), case("layer_norm", 12288, 640),
    ]  # fmt: skip
    for op in ("add", "bias", "swiglu", "cast", "rms_norm", "layer_norm", "softmax", "row_sum"):
        pointwise.append({**case(op, 12288, 5120), "dynamic": True})
    # Interleaved, since reductions take longer to compile and workers get consecutive cases.
    mixed = itertools.zip_longest(reductions, pointwise[::2], pointwise[1::2])
    yield from filter(None, itertools.chain.from_iterable(mixed))
