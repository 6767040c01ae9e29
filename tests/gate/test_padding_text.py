"""A model's changed decisions are paired and grouped, so that they fit a screen."""

from pytest_padmm.gate.compare import decisions
from pytest_padmm.gate.schema.baselines import Decision, Padding
from pytest_padmm.report.findings import padding_text


def model(tokens=2048, width=4096, layers=32):
    def matmul(*shape):
        odd = tuple(-size % 8 for size in shape)
        reason = "needs_timing" if any(odd) else "aligned"
        return Decision("mm", shape, "bfloat16", "forward", (0, 0, 0), odd, reason)

    layer = (matmul(tokens, 1024, 3072), matmul(tokens, 1024, width), matmul(tokens, width, 1024))
    return Padding(layer * layers, ())


def titles(before, now):
    text = padding_text.padding_changes(decisions.compare(before, now), "2.14", "2.14")
    return [line.removeprefix("padding changed: mm ") for line in text.splitlines()[::3]]


def test_an_odd_batch_is_one_block():
    assert titles(model(), model(tokens=4099)) == [
        "2048x1024x3072 bfloat16 -> 4099x1024x3072 bfloat16 (forward), 32 times, and 2 more"
    ]


def test_an_odd_width_is_one_block():
    assert titles(model(), model(width=4090)) == [
        "2048x1024x4096 bfloat16 -> 2048x1024x4090 bfloat16 (forward), 32 times, and 1 more"
    ]


def test_more_layers_are_counted():
    assert (
        titles(model(width=9), model(width=9, layers=40))[0]
        == "2048x1024x9 bfloat16 (forward), 8 times"
    )


def test_many_unlike_changes_are_cut_short():
    many = Padding(tuple(model(width=8 * n + 1, layers=1).matmuls[1] for n in range(1, 21)), ())
    assert titles(Padding((), ()), many)[8:] == ["and 12 more changes"]
