"""The table of shapes that `padmm audit` reads."""

import pytest

from pytest_padmm.audit.inputs import shapes_table
from pytest_padmm.errors import UsageError
from pytest_padmm.rules.signature import Signature

CLEAN = "m,k,n,dtype,b_layout\n512,4096,32001,bfloat16,transposed\n5,6,7,float32,contiguous\n"
SIGNATURES = [
    Signature((512, 4096, 32001), "bfloat16", ("contiguous", "transposed")),
    Signature((5, 6, 7), "float32", ("contiguous", "contiguous")),
]


@pytest.fixture
def read(tmp_path):
    def saved(content, note=pytest.fail):
        (tmp_path / "s.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return shapes_table.read(tmp_path / "s.csv", note)

    return saved


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Our shapes, 2026;;\n\n" + CLEAN.replace(",", ";").replace("\n", "\n;;;;\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("bfloat16", "torch.bfloat16").replace("float32", "FP32"),
        CLEAN.replace("512", '"512.0"').replace(",contiguous", "").replace("bfloat16", "bf16"),
        "B layout,DType,N,K,M\nT,bf16,32001,4096,512\nB layout,DType,N,K,M\n,float,7,6,5",
    ],
)
def test_what_people_save_reads_as_the_clean_file_does(content, read):
    assert [row.signature for row in read(content)] == SIGNATURES


def test_equal_rows_add_up_and_another_column_is_mentioned(read):
    notes = []
    (row,) = read("name,m,k,n,dtype,count,owner\nq,5,6,7,f16,2,x\nv,5,6,7,half,,y", notes.append)
    assert (row.source, row.count, notes) == ("s.csv:2 q", 3, ["the column 'owner' is not used"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no row is a header"),
        ("m,k,n\n1,2,3", "row 1: the header has no column dtype"),
        ("m,k,n,dtype\n", "no row below its header"),
        ("m,k,n,dtype,M\n", "the column m stands twice"),
        (CLEAN.replace("b_layout", "layout"), "is it b_layout or a_layout"),
        (CLEAN.replace("32001", "32,001"), "row 2: is 32,001 one number"),
        (CLEAN.replace("32001", "50,257"), "row 2: is 50,257 one number"),
        ("dtype,m,k,n,count\nf16,8,64,50,257\nf16,8,8,8", "row 2: is 50,257 one number"),
        (CLEAN.replace("32001", "5,7"), "row 2: it has 6 cells, and the header 5"),
        ('m,k,n,dtype,name\n1,2,3,f16,"head\n4,5,6,f16,up', "row 2: a quote is not closed"),
        ('m,k,n,dtype,name\n1,2,3,f16,"a\n4,5,6,f16,"b"\n', "row 2: a quote is not closed"),
        (CLEAN.replace("5,6", "5\0,6"), "row 3 holds a NUL"),
        (CLEAN.replace("32001", "32.000"), "row 2: n is '32.000', which may be a fraction"),
        (CLEAN.replace("5,6", "0,6"), "row 3: m is '0'"),
        (CLEAN.replace("5,6", "-5,6"), "row 3: m is '-5'"),
        (CLEAN.replace("5,6", "5,"), "row 3: k is ''"),
        (CLEAN.replace("float32", "int8"), "row 3: dtype is 'int8', not one of float16"),
        (CLEAN.replace("5,6", "9999999,9999999"), "row 3: a matrix has over"),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
        (CLEAN + "".join(f"{m},1,1,f16\n" for m in range(1, 1001)), "over 1,000 distinct"),
        (CLEAN + "\n" * shapes_table.MAX_BYTES, "the limit is 1,048,576"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_anything_else_gets_the_row_and_the_cause(content, cause, read):
    with pytest.raises(UsageError, match=cause):
        read(content)
