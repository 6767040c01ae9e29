"""The strides that Inductor gives its outputs, against `rules.strides`."""

import dataclasses
import itertools
import random

import pytest
import torch

from pytest_padmm.compile.targets import target
from pytest_padmm.rules import strides
from pytest_padmm.rules.strides import StrideConditions

from .marks import ON_A_GPU

OUTPUTS = StrideConditions(pad_outputs=True)

# Generated C++ is slow to build, so `cpu` takes only the cases whose values padding could spoil.
on_and_off = pytest.mark.parametrize(
    "enabled", [pytest.param(False, id="off", marks=ON_A_GPU), pytest.param(True, id="on")]
)


def everything(alignment, **changes):
    settings = {"padding_alignment_bytes": alignment, "padding_stride_threshold": 0}
    return dataclasses.replace(OUTPUTS, **settings, **changes)


def config_for(given):
    """Set only what differs, so that Inductor's own defaults are tested too."""
    usual = dataclasses.asdict(StrideConditions())
    return {key: value for key, value in dataclasses.asdict(given).items() if value != usual[key]}


def rows(size):
    return tuple(reversed(range(len(size))))


@dataclasses.dataclass(frozen=True)
class Buffer:
    size: tuple[int, ...]
    order: tuple[int, ...] | None = None  # innermost dim first
    dtype: torch.dtype = torch.float32
    dynamic: tuple[int, ...] = ()

    def expected(self, given):
        order, itemsize = self.order or rows(self.size), self.dtype.itemsize
        return strides.padded(
            self.size, order, itemsize, given, dynamic=self.dynamic, is_output=True
        )

    def tensor(self, strided):
        stride = strides.dense(self.size, self.order or rows(self.size))
        return strided(self.size, stride, dtype=self.dtype, dynamic=self.dynamic)


def addressing(size, stride):
    """Drop the strides of dims with one element, since they address nothing."""
    return tuple(step if n > 1 else None for n, step in zip(size, stride, strict=True))


@pytest.fixture
def check_strides(padmm_target, strided, inductor):
    """Compile `x + x` for each buffer in one graph, assert the strides, and return them."""

    def check_strides(buffers, given):
        inputs = {repr(buffer): buffer.tensor(strided) for buffer in buffers}
        run = inductor(
            lambda xs: {k: x + x for k, x in xs.items()}, inputs, config=config_for(given)
        )
        found = {name: addressing(y.shape, y.stride()) for name, y in run.output.items()}
        assert found == {repr(b): addressing(b.size, b.expected(given)) for b in buffers}
        if not padmm_target.simulated_gpu:
            run.assert_matches_eager()
        return [y.stride() for y in run.output.values()]

    return check_strides


def test_the_defaults(check_strides):
    buffers = [Buffer((2, 16, 2047)), Buffer((2, 32, 127)), Buffer((2, 3, 5, 1025))]
    buffers.append(Buffer((2, 3, 5, 1025), order=(1, 3, 2, 0)))
    assert check_strides(buffers, OUTPUTS) == [
        (32768, 2048, 1),
        (4064, 127, 1),
        (15840, 5280, 1056, 1),
        (15375, 1, 3075, 3),
    ]


@ON_A_GPU
def test_outputs_are_left_alone_by_default(check_strides):
    assert check_strides([Buffer((2, 16, 2047))], StrideConditions()) == [(32752, 2047, 1)]


@ON_A_GPU
@pytest.mark.parametrize("allowed", [False, True])
def test_channels_last(allowed, check_strides):
    buffers = [
        Buffer((2, 3, 5, 1025), order=(1, 3, 2, 0)),
        Buffer((2, 3, 2, 3, 345), order=(1, 4, 3, 2, 0)),
        Buffer((2, 1, 5, 1025), order=(3, 2, 1, 0)),
    ]
    first, second, _ = check_strides(
        buffers, dataclasses.replace(OUTPUTS, pad_channels_last=allowed)
    )
    assert (first[2], second[3]) == ((3104, 1056) if allowed else (3075, 1035))


@ON_A_GPU
@pytest.mark.parametrize("threshold", [1024, 1001])
def test_either_side_of_the_threshold(threshold, check_strides):
    widths = [threshold - 1, threshold, threshold + 1]
    given = dataclasses.replace(OUTPUTS, padding_stride_threshold=threshold)
    found = check_strides([Buffer((3, width)) for width in widths], given)
    assert [stride[0] > width for stride, width in zip(found, widths, strict=True)] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("alignment", [32, 128])
def test_each_alignment_and_dtype(alignment, check_strides):
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int8]
    buffers = [Buffer(size, dtype=dtype) for size in [(21, 19), (3, 5, 71)] for dtype in dtypes]
    for buffer, stride in zip(buffers, check_strides(buffers, everything(alignment)), strict=True):
        assert stride[-2] > buffer.size[-1]


@on_and_off
@pytest.mark.parametrize(
    ("alignment", "sizes"), [(32, [(512, 1), (512, 100, 1)]), (64, [(32, 30), (32, 50, 30)])]
)
def test_dynamic_dims(alignment, sizes, enabled, check_strides):
    buffers = [
        Buffer(size, dynamic=tuple(dim for dim in dims if size[dim] > 1))
        for size in sizes
        for dims in ([0], range(len(size)))
    ]
    given = everything(alignment, pad_dynamic_shapes=True, comprehensive_padding=enabled)
    found = check_strides(list(dict.fromkeys(buffers)), given)
    assert (found[0] != strides.dense(sizes[0], rows(sizes[0]))) == enabled


@ON_A_GPU
def test_dynamic_dims_are_left_alone_by_default(check_strides):
    buffers = [Buffer((3, 2047), dynamic=(dim,)) for dim in (0, 1)]
    assert check_strides(buffers, OUTPUTS) == [(2047, 1), (2047, 1)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=ON_A_GPU) for n in range(1, 6))])
def test_random_buffers_under_random_settings(seed, check_strides):
    draw = random.Random(seed)
    given = StrideConditions(
        pad_outputs=True,
        padding_alignment_bytes=draw.choice([16, 32, 64, 128]),
        padding_stride_threshold=draw.choice([0, 100, 1024]),
        pad_channels_last=draw.random() < 0.5,
    )
    buffers = []
    for ndim in [1, 2, 2, 3, 3, 3, 4, 4, 5]:
        size = tuple(draw.randint(2, round(2 * 30000 ** (1 / ndim))) for _ in range(ndim))
        dtype = draw.choice([torch.float16, torch.float32, torch.float64])
        buffers.append(Buffer(size, tuple(draw.sample(range(ndim), ndim)), dtype))
    found = check_strides(buffers, given)
    assert found != [strides.dense(buffer.size, buffer.order) for buffer in buffers]


@on_and_off
@pytest.mark.parametrize(("size", "alignment"), [((512, 1), 32), ((32, 30), 64)])
def test_a_cat_has_its_inputs_strides(size, alignment, enabled, padmm_target, strided, inductor):
    given = everything(alignment, comprehensive_padding=enabled)
    stride = Buffer(size).expected(given)
    parts = [strided(size, stride) for _ in range(12)]
    run = inductor(torch.cat, parts, config=config_for(given))

    assert (stride[0] > size[1]) == enabled
    assert run.output.stride() == stride
    if not padmm_target.simulated_gpu:
        run.assert_matches_eager()


@on_and_off
@pytest.mark.parametrize(
    ("alignment", "sizes"), [(32, [(500, 10, 1), (500, 20, 1)]), (64, [(30, 10, 20)])]
)
def test_a_permuted_copy_with_a_dynamic_dim(
    alignment, sizes, enabled, padmm_target, strided, inductor
):
    given = everything(alignment, pad_dynamic_shapes=True, comprehensive_padding=enabled)
    cases = list(itertools.product(sizes, [(2, 1, 0), (1, 2, 0)]))

    def fn(*xs):
        return [x.permute(order).contiguous() for x, (_, order) in zip(xs, cases, strict=True)]

    inputs = [strided(size, dynamic=[2] if size[2] > 1 else []) for size, _ in cases]
    run = inductor(fn, *inputs, config=config_for(given))

    for case, y in zip(cases, run.output, strict=True):
        expected = Buffer(tuple(y.shape), dynamic=(0,)).expected(given)
        assert addressing(y.shape, y.stride()) == addressing(y.shape, expected), case
        assert y.is_contiguous() != enabled, case
    if not padmm_target.simulated_gpu:
        run.assert_matches_eager()


@pytest.mark.padmm(targets=["cpu"])
def test_a_cpu_graph_is_left_alone_by_default(strided, inductor):
    as_torch_has_it = dataclasses.replace(target("cpu"), on_gpu=False)
    x, config = strided((3, 2047)), config_for(OUTPUTS)
    assert inductor(torch.neg, x, config=config).output.stride() == (2048, 1)
    assert inductor(torch.neg, x, config=config, target=as_torch_has_it).output.stride() == (
        2047,
        1,
    )
