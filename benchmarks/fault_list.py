"""Faults to plant in Inductor and in `swizzle`. The edits are written for torch 2.14."""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Callable

import fault_probes as P
import torch
from fault_probes import A, B, probe, strides, timed
from torch import bfloat16, float16
from torch._inductor import config, graph, ir
from torch._inductor.fx_passes import pad_mm
from torch._inductor.heuristics.template import triton as heuristics
from torch._inductor.kernel import mm_common

from pytest_padmm._torch.ops import INT_MM_FUNCTION
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.tensors import swizzled


@dataclasses.dataclass(frozen=True)
class Fault:
    name: str
    plant: Callable[[], None]
    probe: Callable[[], object]
    try_first: str  # a suite; all the others run after it


def edit(function, old, new):
    """Change a few words of a function's source, in this process alone."""

    def plant():
        source = textwrap.dedent(inspect.getsource(function))
        if old not in source:
            raise LookupError(f"{function.__name__} has no {old!r} in torch {torch.__version__}")
        # Inside a class, so that a method's super() keeps its cell.
        edited = textwrap.indent(source.replace(old, new), "    ")
        tree = ast.parse(f"from __future__ import annotations\nclass Planted:\n{edited}")
        tree.body[1].body[0].decorator_list = []
        made = {}
        exec(compile(tree, "<planted>", "exec"), function.__globals__, made)
        function.__code__ = vars(made["Planted"])[function.__name__].__code__

    return plant


def wrap(name, wrapper):
    def plant():
        real = getattr(pad_mm, name)
        setattr(pad_mm, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))

    return plant


def result(name, spoil):
    return wrap(name, lambda real, *args, **kwargs: spoil(real(*args, **kwargs)))


def alignment(dtype, elements):
    return wrap("get_alignment_size_dtype", lambda real, d: elements if d == dtype else real(d))


def key_without(word):
    return edit(pad_mm.should_pad_bench_key, word, "None")


def default(name, value):
    return lambda: setattr(config._config[name], "default", value)


def suite(name, *faults):
    return [Fault(*fault, name) for fault in faults]


def one_corner(c):
    rows, columns = (torch.arange(n, device=c.device) == n - 1 for n in c.shape)
    return torch.where(rows[:, None] & columns, 0, c)


def drop_last_term(real, a, **kwargs):
    return real(a * (torch.arange(a.shape[-1], device=a.device) < a.shape[-1] - 1), **kwargs)


M, PAD_STRIDES = pad_mm, ir.Layout._pad_strides
MIXIN = heuristics.MMTemplateConfigMixin
CUT = heuristics.BaseConfigHeuristic._scale_mm_configs
FINALIZE = heuristics.BaseConfigHeuristic._finalize_mm_configs
OPTIONS = MIXIN._convert_config_to_template_kwargs
A100 = GPUS["sm_80"]
FAULTS = [
    *suite(
        "shape_sweep",
        ("mm: result doubled", result("pad_mm", lambda c: c * 2), P.MM),
        ("mm: result off by 0.1%", result("pad_mm", lambda c: c * 1.001), P.MM),
        (
            "mm: result off by one unit in the last place",
            result("pad_mm", lambda c: c * (1 + 2**-23)),
            P.MM,
        ),
        ("mm: one corner element is zero", result("pad_mm", one_corner), P.MM),
        (
            "mm: float16 rounded through bfloat16",
            result("pad_mm", lambda c: c.bfloat16().half() if c.dtype == float16 else c),
            P.MM16,
        ),
        (
            "mm: bfloat16 result comes back as float32",
            result("pad_mm", lambda c: c.float() if c.dtype == bfloat16 else c),
            P.MMBF,
        ),
        (
            "mm: rows sliced from the wrong end",
            edit(M.pad_mm, "[:-m_padded_length,", "[m_padded_length:,"),
            P.MM,
        ),
        (
            "A: zeros go before K",
            edit(M.pad_mat1, "[0, k_padded_length,", "[k_padded_length, 0,"),
            P.MM,
        ),
        (
            "A: float32 rounded through float16",
            wrap("pad_mat1", lambda real, a, **kw: real(a.half().to(a.dtype), **kw)),
            P.MM,
        ),
        ("alignment: float16 to 4", alignment(float16, 4), P.MM16),
        ("alignment: bfloat16 to 16", alignment(bfloat16, 16), P.MMBF),
        ("alignment: float32 to 8", alignment(torch.float32, 8), P.MM),
        ("too much: one block more", result("get_padded_length", lambda n: n and n + 8), P.MM),
        (
            "too little: one element less",
            result("get_padded_length", lambda n: max(n - 1, 0)),
            P.MM,
        ),
    ),
    *suite(
        "model_shapes",
        (
            "A: last term lost when K is past 20000",
            wrap(
                "pad_mat1",
                lambda real, a, **kw: (
                    drop_last_term(real, a, **kw) if a.shape[-1] > 20000 else real(a, **kw)
                ),
            ),
            probe(torch.mm, (3, 30522), (30522, 3)),
        ),
    ),
    *suite(
        "shape_rewrite",
        (
            "bmm: 1e-12 added",
            result("pad_bmm", lambda c: c + 1e-12),
            probe(lambda a, b: (a * 1e-9) @ b, (2, *A), (2, *B)),
        ),
        (
            "bmm: columns sliced from the wrong end",
            edit(M.pad_bmm, ":-n_padded_length]", "n_padded_length:]"),
            P.BMM,
        ),
        (
            "bmm: M is not padded",
            wrap("pad_bmm", lambda real, a, b, m, *rest, **kw: real(a, b, 0, *rest, **kw)),
            P.BMM,
        ),
        (
            "B: padded with ones",
            edit(M.pad_mat2, "pad_arg)", "pad_arg, 1)"),
            probe(torch.mm, A, B, lowers=True),
        ),
        ("addmm: alpha dropped", edit(M.pad_addmm, "alpha=alpha", "alpha=1"), P.ADDMM),
        ("addmm: beta dropped", edit(M.pad_addmm, "beta=beta", "beta=1"), P.ADDMM),
        ("addmm: zeros go before the bias", edit(M.pad_dim, "[x, pad]", "[pad, x]"), P.ADDMM),
        (
            "addmm: a broadcast bias is padded",
            edit(M.pad_addmm, "input.shape[1] != 1", "True"),
            probe(torch.addmm, (21, 1), A, B),
        ),
    ),
    *suite(
        "shape_policy",
        (
            "alignment: float64 to 2",
            alignment(torch.float64, 2),
            probe(torch.mm, A, B, dtype=torch.float64),
        ),
        (
            "too much: a dim of 1 is padded",
            edit(M.get_padded_length, "x == 1", "False"),
            probe(torch.mm, (1, 35), B),
        ),
        (
            "never: shape_padding is ignored",
            edit(M.can_pad, "torch._inductor.config.shape_padding", "True"),
            probe(torch.mm, A, B, config={**P.FORCED, "shape_padding": False}),
        ),
        (
            "never: CPU graphs are padded",
            wrap("check_device", lambda real, a, b: True),
            probe(torch.mm, A, B, on_gpu=False),
        ),
        (
            "never: Triton is not needed",
            edit(M.can_pad, "has_triton()", "True"),
            probe(torch.mm, A, B, has_triton=False),
        ),
        (
            "never: empty matmuls are padded",
            edit(M.can_pad, "(dim) == 0", "(dim) < 0"),
            probe(torch.mm, (0, 35), B),
        ),
        (
            "never: one operand with a static dim is enough",
            edit(M.can_pad, "not all(has_one", "not any(has_one"),
            probe(torch.addmm, (), A, B),
        ),
        (
            "forced: ignored",
            edit(M._should_pad, "torch._inductor.config.force_shape_pad", "False"),
            P.MM,
        ),
        (
            "large K: even N instead of odd",
            edit(M.should_pad_mm_bf16, "% 2 == 1", "% 2 == 0"),
            timed(
                torch.mm,
                (6, 64),
                (64, 13),
                dtype=bfloat16,
                config=P.large_k(64),
                simulated_gpu=A100,
            ),
        ),
        (
            "large K: threshold not reached by itself",
            edit(M.should_pad_mm_bf16, "K >=", "K >"),
            timed(
                torch.mm,
                (6, 64),
                (64, 13),
                dtype=bfloat16,
                config=P.large_k(64),
                simulated_gpu=A100,
            ),
        ),
        (
            "large K: applies on Hopper",
            edit(M.should_pad_mm_bf16, "< (9", "<= (9"),
            timed(torch.mm, (6, 64), (64, 13), dtype=bfloat16, config=P.large_k(64)),
        ),
        (
            "memory bound: 0.6 of the balance",
            edit(M.is_mm_compute_bound, "* 0.5", "* 0.6"),
            timed(torch.mm, (67, 67), (67, 67), dtype=float16, simulated_gpu=P.SLOW_MEMORY),
        ),
        (
            "memory bound: no exception for bfloat16",
            edit(M.is_mm_compute_bound, "< (9", "< (8"),
            timed(
                torch.mm,
                (5, 41),
                (41, 7),
                dtype=bfloat16,
                simulated_gpu=dataclasses.replace(P.SLOW_MEMORY, capability=(8, 0)),
            ),
        ),
        (
            "timed: multiplier 1.12",
            edit(M.is_padded_faster, "= 1.1\n", "= 1.12\n"),
            timed(torch.mm, A, B, timings=(1.11, 1)),
        ),
        (
            "timed: a tie pads",
            edit(M.is_padded_faster, "ori_time >", "ori_time >="),
            timed(torch.mm, A, B, timings=(1.1, 1)),
        ),
        (
            "timed: deterministic mode times",
            edit(M._should_pad, "torch._inductor.config.deterministic", "False"),
            timed(torch.mm, A, B, config={"deterministic": True}),
        ),
        (
            "heuristic: its answer is inverted",
            result("run_autoheuristic", lambda pad: pad if pad is None else not pad),
            timed(
                torch.mm,
                (513, 512),
                (512, 512),
                simulated_gpu=A100,
                config={"autoheuristic_use.pad_mm": True},
            ),
        ),
    ),
    *suite(
        "shape_timing",
        (
            "timed: the pads are left out",
            wrap("should_exclude_padding_time", lambda *_: True),
            P.TIMED,
        ),
        (
            "timed: the padded side runs nothing",
            edit(M._should_pad, "for fn in fns", "for fn in ()"),
            P.TIMED,
        ),
        (
            "free: views hide an input",
            wrap("get_non_view_def", lambda real, node: node),
            timed(lambda a, b: a.view(A) @ b, (35, 21), B),
        ),
        (
            "free: the result of addmm",
            edit(M.should_exclude_padding_time, "aten.addmm.default,", ""),
            timed(lambda a, b, c: torch.addmm(a, a, c) @ b, A, B, (35, 35)),
        ),
        (
            "cache: answers are inverted",
            result("get_cached_should_pad", lambda pad: pad if pad is None else not pad),
            timed(lambda a, b, c: (a @ b, c @ b), A, B, A),
        ),
        (
            "cache key: no strides",
            key_without("t.stride()"),
            timed(lambda a, b, c: (a @ b, c.t() @ b), A, B, (35, 21)),
        ),
        (
            "cache key: no dtype",
            edit(M.should_pad_bench_key, "(), t.dtype)", "())"),
            timed(lambda a, b: (a.half() @ b.half(), a.bfloat16() @ b.bfloat16()), A, B),
        ),
        (
            "cache key: no bias",
            key_without("tensor_key(input)"),
            timed(
                lambda c, d, a, b: (torch.addmm(c, a, b), torch.addmm(d, a, b)),
                (19,),
                (21, 19),
                A,
                B,
            ),
        ),
        ("cache key: no free padding of B", key_without('fmt_pad("mat2")'), P.FREE),
        (
            "cache key: no TF32",
            edit(M.should_pad_bench_key, "mat1.dtype != torch.float32", "True"),
            timed(torch.mm, A, B, then=P.again_with_tf32),
        ),
        (
            "cache: the plain time is not shared",
            wrap("get_cached_base_mm_benchmark_time", lambda real, key: None),
            P.FREE,
        ),
    ),
    *suite(
        "stride_rule",
        ("strides: never padded", default("comprehensive_padding", False), P.ROWS),
        (
            "strides: 64 bytes by default",
            default("padding_alignment_bytes", 64),
            strides((3, 1025)),
        ),
        (
            "strides: the threshold itself is padded",
            edit(PAD_STRIDES, "stride > c", "stride >= c"),
            strides((3, 1001), config={**P.OUTPUTS, "padding_stride_threshold": 1001}),
        ),
        (
            "strides: rounded down, so rows overlap",
            edit(PAD_STRIDES, "ceildiv(stride, align)", "stride // align"),
            P.ROWS,
        ),
        (
            "strides: one block too many",
            edit(PAD_STRIDES, "align) * align", "align) * align + align"),
            P.ROWS,
        ),
        (
            "strides: channels-last is padded",
            edit(PAD_STRIDES, "config.pad_channels_last", "True"),
            strides((2, 5, 1025, 3), fn=lambda x: -x.permute(0, 3, 1, 2)),
        ),
        (
            "strides: dynamic shapes are padded",
            edit(PAD_STRIDES, "and is_dynamic", "and False"),
            strides((3, 2047), dynamic=(0,)),
        ),
        (
            "strides: outputs are padded by default",
            default("pad_outputs", True),
            strides((3, 2047), config={}),
        ),
    ),
    *suite(
        "stride_cases",
        (
            "strides: a convolution's input is padded",
            edit(graph.mark_nodes_dislike_padding, "aten.convolution,", ""),
            P.CONVOLUTION,
        ),
    ),
    *suite(
        "templates",
        (
            "template: tiles may be 8 wide",
            edit(CUT, "min_block_size = 16", "min_block_size = 8"),
            P.tuned(torch.mm, (5, 35), B),
        ),
        ("template: K's tile is not cut down", edit(CUT, "k_hint), min", "4096), min"), P.TEMPLATE),
        (
            "template: int8 tiles of 16 along K",
            edit(CUT, "= 32 if", "= 16 if"),
            P.tuned(INT_MM_FUNCTION.get(), (17, 8), (8, 8), dtype=torch.int8),
        ),
        ("template: too many warps", edit(FINALIZE, "// 256", "// 64"), P.TEMPLATE),
        (
            "template: duplicates stay",
            edit(FINALIZE, "key not in used", "True"),
            P.tuned(torch.mm, (9, 9), (9, 9)),
        ),
        (
            "template: the cap is off by one",
            edit(FINALIZE, "len(used) <", "len(used) <="),
            P.EPILOGUE,
        ),
        (
            "template: EVEN_K always holds",
            edit(OPTIONS, "EVEN_K=even_k_symbolic", "EVEN_K=True"),
            P.TEMPLATE,
        ),
        (
            "template: GROUP_M is 1",
            edit(OPTIONS, "return options_dict", "return options_dict | {'GROUP_M': 1}"),
            P.TEMPLATE,
        ),
        (
            "template: float16 sums",
            edit(MIXIN._get_acc_type, '"tl.float32"', '"tl.float16"'),
            P.TEMPLATE,
        ),
        (
            "template: the grid loses a partial tile",
            edit(mm_common.mm_grid.fn, 'cdiv(n, meta["BLOCK_N"])', 'max(1, n // meta["BLOCK_N"])'),
            P.tuned(torch.mm, A, (35, 70)),
        ),
        (
            "template: a persistent grid is not capped",
            edit(mm_common.persistent_mm_grid.fn, 'meta["NUM_SMS"]', "10**6"),
            P.PERSISTENT,
        ),
        (
            "template: TMA is told the wrong layout",
            edit(
                heuristics.TMATemplateConfigMixin._get_template_configs_impl,
                '"B_ROW_MAJOR": ',
                '"B_ROW_MAJOR": not ',
            ),
            P.PERSISTENT,
        ),
        (
            "template: TF32 for small matmuls",
            edit(MIXIN.get_extra_kwargs, "512", "1"),
            P.with_tf32(P.tuned(torch.mm, A, B, dtype=torch.float32, most=1)),
        ),
        (
            "template: the bias takes alpha",
            edit(mm_common.addmm_epilogue, "constant(beta", "constant(alpha"),
            P.EPILOGUE,
        ),
        (
            "fp8: the scale of A is used twice",
            edit(
                mm_common.scale_mm_epilogue,
                "mul(inv_a_scale, inv_b_scale)",
                "mul(inv_a_scale, inv_a_scale)",
            ),
            P.SCALED,
        ),
        (
            "fp8: the bias is dropped",
            edit(mm_common.scale_mm_epilogue, "bias is not None", "False"),
            P.SCALED,
        ),
        (
            "fp8: float16 sums",
            edit(
                heuristics.BaseScaledMMConfigMixin._get_template_configs_impl,
                "self._get_acc_type(kernel_inputs.out_dtype())",
                '"tl.float16"',
            ),
            P.SCALED,
        ),
    ),
    *suite(
        "swizzle",
        (
            "swizzle: the padding holds ones",
            edit(swizzled.swizzle, "new_zeros", "new_ones"),
            P.swizzled,
        ),
        (
            "swizzle: lanes are not interleaved",
            edit(swizzled.swizzle, ".transpose(1, 2)", ""),
            P.swizzled,
        ),
        (
            "swizzle: 1-byte types get lanes of 8",
            edit(swizzled.swizzle, "lane(matrix.itemsize)", "8"),
            P.swizzled,
        ),
        (
            "swizzle: unpacking takes the last rows",
            edit(swizzled.unswizzle, "[: size[0],", "[rows - size[0] :,"),
            P.swizzled,
        ),
    ),
]
