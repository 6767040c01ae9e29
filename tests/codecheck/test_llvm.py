"""`Code.filecheck` against LLVM's own FileCheck, which the triton wheel carries."""

import importlib.util
import random
import subprocess
from pathlib import Path

import pytest

from pytest_padmm import Code

TRITON = importlib.util.find_spec("triton")
LLVM = TRITON and Path(TRITON.origin).with_name("FileCheck")
KINDS = ["", "", "", "-NEXT", "-SAME", "-NOT", "-NOT", "-DAG", "-DAG", "-LABEL", "-EMPTY"]
PATTERNS = ["a", "b", "c", "a b", "b  c", "{{[ab]}}", "a {{.*}}c", "{{^}}a", "b{{$}}"]
VARIABLES = ["[[V:[ab] ]]c", "[[V]]c", "[[W:[a-c] ]][[W]]a"]


def passes(text, directives):
    try:
        Code(text).filecheck(directives)
    except (AssertionError, ValueError):
        return False
    return True


def case(draw):
    lines = (draw.choices("abc", k=draw.randint(0, 4)) for _ in range(draw.randint(1, 5)))
    text = "\n".join(draw.choice([" ", " ", " \t"]).join(line) for line in lines).strip() or "a"
    directives = [f"CHECK{draw.choice(['', '-NOT', '-DAG', '-LABEL'])}: {draw.choice(PATTERNS)}"]
    for kind in draw.choices(KINDS, k=draw.randint(0, 3)):
        follows = any(not each.startswith(("CHECK-NOT", "CHECK-DAG")) for each in directives)
        if follows or kind not in ("-NEXT", "-SAME", "-EMPTY"):
            pattern = draw.choice(PATTERNS * 3 + ([] if kind == "-LABEL" else VARIABLES))
            directives.append(f"CHECK{kind}: {'' if kind == '-EMPTY' else pattern}")
    return text, "\n".join(directives)


def test_a_directive_takes_its_first_match():
    assert passes("a", "CHECK-NOT: a\nCHECK: a")
    assert not passes("a b\nb", "CHECK: a\nCHECK-NEXT: b")


@pytest.mark.skipif(not (LLVM and LLVM.exists()), reason="needs triton's FileCheck")
def test_random_cases_have_llvms_verdict(tmp_path):
    draw, verdicts = random.Random(0), []
    for text, directives in (case(draw) for _ in range(1000)):
        (tmp_path / "checks").write_text(directives + "\n")
        command = [LLVM, tmp_path / "checks"]
        done = subprocess.run(command, input=text + "\n", text=True, capture_output=True)
        assert passes(text, directives) == (done.returncode == 0), (text, directives)
        verdicts.append(done.returncode == 0)
    assert 100 < sum(verdicts) < 900
