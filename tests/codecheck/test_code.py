import re
from pathlib import Path

import pytest

from pytest_padmm import Code

TEXT = """\
# AOT ID: ['0_forward']
triton_tem_fused_mm_0 = async_compile.triton('triton_tem_fused_mm_0', '''
def triton_tem_fused_mm_0(a):
    K = 520
    BLOCK_M = 16
    scale = 1.25
''', device_str='cuda')

def call(args):
    buf1 = empty((8, 52))
    buf10 = empty((8, 52))
    extern_kernels.bmm(buf10, out=buf1)

    return (buf1, )

def benchmark():
    pass
# AOT ID: ['0_backward']
def call(args):
    extern_kernels.addmm(grad)"""
CODE = Code(TEXT)


@pytest.mark.parametrize("text", ["K = 520", "BLOCK_M = 16", "1.25", "triton_tem", "bmm(", "buf10"])
def test_present(text):
    CODE.check(text)
    CODE.check_regex(re.escape(text))
    CODE.filecheck(f"CHECK: {text}")
    with pytest.raises(AssertionError, match="did not expect"):
        CODE.check_not(text)
    with pytest.raises(AssertionError, match="found"):
        CODE.filecheck(f"CHECK-NOT: {text}")


@pytest.mark.parametrize("text", ["K = 52", "scale = 1", "scale = 1.2", "25", "20", "mm(", "ern_"])
def test_part_of_a_token_is_no_match(text):
    CODE.check_not(text)
    CODE.filecheck(f"CHECK-NOT: {text}")
    with pytest.raises(AssertionError):
        CODE.check_regex(re.escape(text))
    for check in (CODE.check, lambda text: CODE.filecheck(f"CHECK: {text}")):
        with pytest.raises(AssertionError, match="part of a longer name or number"):
            check(text)


def test_the_end_of_a_name_neither_meets_a_check_nor_escapes_a_ban():
    with pytest.raises(AssertionError):
        CODE.check("M = 16")
    with pytest.raises(AssertionError):
        CODE.check_not("fused_mm")


def test_checks_run_in_order_and_each_chain_starts_afresh():
    CODE.check("K = 520").check("bmm(").check_not("K = 520")
    CODE.check("K = 520")
    with pytest.raises(AssertionError, match="stands earlier"):
        CODE.check("bmm(").check("K = 520")


def test_check_not_looks_at_all_the_rest_or_up_to_until():
    with pytest.raises(AssertionError):
        CODE.check_not("addmm(").check("bmm(")
    CODE.check_not("addmm(", until="bmm(").check("K = 520")
    with pytest.raises(AssertionError, match="expected 'nowhere'"):
        CODE.check_not("absent", until="nowhere")


@pytest.mark.parametrize("count", [1, 3])
def test_counts_are_exact(count):
    CODE.check_count("empty(", 2).check_not("empty(")
    CODE.filecheck("CHECK-COUNT-2: empty(")
    with pytest.raises(AssertionError, match="found it 2 times"):
        CODE.check_count("empty(", count)
    with pytest.raises(AssertionError):
        CODE.filecheck(f"CHECK-COUNT-{count}: empty(")
    with pytest.raises(AssertionError):
        CODE.filecheck(f"CHECK-COUNT-{count}: empty(\nCHECK: bmm(")


@pytest.mark.parametrize(
    "empty", [Code(""), Code(" \n"), Code("x = 1").backward, Code("x").kernels]
)
def test_nothing_passes_on_empty_code(empty):
    for check in (
        lambda: empty.check_not("x"),
        lambda: empty.check_count("x", 0),
        lambda: empty.check("x"),
        lambda: empty.filecheck("CHECK-NOT: x"),
    ):
        with pytest.raises(AssertionError, match="nothing to check"):
            check()


@pytest.mark.parametrize(
    "check",
    [
        lambda: CODE.check(""),
        lambda: CODE.check_not(" "),
        lambda: CODE.check_regex("x*"),
        lambda: CODE.check_regex("("),
        lambda: CODE.check_count("x", -1),
    ],
)
def test_a_check_that_cannot_fail_is_refused(check):
    with pytest.raises(ValueError, match=r"text|regex|empty|count"):
        check()


def test_regexes_keep_their_groups_and_flags():
    CODE.check_regex(r"(?is)(BUF\d+) = EMPTY.*out=\1")


def test_directives_with_variables_labels_and_any_order():
    CODE.filecheck("""
        # CHECK-LABEL: def triton_tem_fused_mm_0(
        # CHECK-NEXT:  K = [[#K:]]
        COM: a comment, as is the next line
        # allocations
        CHECK-LABEL: def benchmark(
    """)
    CODE.call.filecheck("""
        CHECK:      [[OUT:buf[0-9]+]] = empty((8, [[#N:]]))
        CHECK-NEXT: [[IN:buf[0-9]+]] = empty((8, [[#N]]))
        CHECK-DAG:  out=[[OUT]]
        CHECK-DAG:  bmm([[IN]]
    """)
    with pytest.raises(AssertionError):  # buf1 is not buf10
        CODE.filecheck("CHECK: [[OUT:buf[0-9]+]] = empty\nCHECK: bmm([[OUT]]")


def test_a_ban_reaches_the_last_character():
    with pytest.raises(AssertionError):
        CODE.filecheck("CHECK-NOT: (grad)")


@pytest.mark.parametrize(
    "line",
    [
        "CHEKC: absent",
        "CHECK-NOTT: K",
        "# CHECK-NXT: absent",
        "# CHEK: absent",
        "check: absent",
        "CHECK absent",
        "CHECK : absent",
        "CHECK-COUNT: absent",
        "CHECK:",
        "CHECK: [[#K+1]]",
        "CHECK: K = [[#KK:52]]",
    ],
)
def test_a_mistyped_directive_is_refused(line):
    with pytest.raises(ValueError, match="line 2 of the directives"):
        CODE.filecheck(f"CHECK: def\n{line}")


def test_no_directive_is_taken_for_a_comment():
    with pytest.raises(ValueError, match="no CHECK directive"):
        CODE.filecheck("\n")
    with pytest.raises(AssertionError):
        CODE.filecheck("CHECK: def\nCHECK: RUN_CHECK")


@pytest.mark.parametrize(
    "check", [lambda c: c.check("K = 52"), lambda c: c.filecheck("CHECK: K = 52")]
)
def test_a_failure_shows_the_nearest_lines_and_the_saved_code(check, capfd):
    with pytest.raises(AssertionError, match=r"4 \| K = 520") as failure:
        check(CODE.kernels)
    assert Path(str(failure.value).split("all the code: ")[1]).read_text() == TEXT
    assert capfd.readouterr() == ("", "")


def test_views():
    CODE.forward.check("bmm(").check_not("addmm(")
    CODE.backward.check_not("bmm(").check("addmm(")
    CODE.call.check_not("K = 520").check_not("benchmark").check("return").check("addmm(")
    (kernel,) = CODE.kernels
    assert kernel.name == "triton_tem_fused_mm_0"
    kernel.check("K = 520").check_not("def call")


def test_kernels_that_are_part_of_the_module():
    def kernel(name):
        return (
            "# kernel path\nimport triton\nfrom a import b\n\n@triton_heuristics.pointwise(\n"
            f"    size_hints={{}},\n)\n@triton.jit\ndef {name}(x):\n    one = 1\n\n    store(x)\n\n"
        )

    text = f"import triton\n{kernel('first')}{kernel('second')}async_compile.wait(globals())\n"
    kernels = Code(text).kernels
    assert [each.name for each in kernels] == ["first", "second"]
    assert {(each.text.split()[0], each.text.split()[-1]) for each in kernels} == {
        ("import", "store(x)")
    }
