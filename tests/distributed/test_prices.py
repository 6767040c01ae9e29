"""The price of a collective, and its place in the timeline. Nothing here runs torch."""

import pytest

from pytest_padmm.cost.counts import ASYNC, CountedKernel, Counts
from pytest_padmm.cost.order import fold_repeats, format_events, parse_events, reuse_cuda_events
from pytest_padmm.cost.price import collectives
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.cost.price.timeline import price
from pytest_padmm.rules.gpus import BY_NAME

H100, MIB = BY_NAME["h100"].name, 1 << 20
OPS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast")


def collective(op, size, gpus, nodes=1, traits=()):
    shape = (size, gpus, nodes, 1)
    return CountedKernel("collective", op, "uint8", shape, {"plain": size}, traits=traits)


def time_us(*facts, gpu=H100):
    return collectives.time_us(collective(*facts), gpu)


def test_a_size_that_the_rates_were_not_fitted_to():
    """The time is from ai-dynamo/aiconfigurator."""
    assert time_us("all_reduce", 256 * MIB, 8) == pytest.approx(1092, rel=0.05)


@pytest.mark.parametrize("gpu", BY_NAME.values(), ids=list(BY_NAME))
@pytest.mark.parametrize("op", OPS)
def test_more_bytes_and_more_nodes_take_longer(op, gpu):
    for gpus, nodes in ((2, 1), (3, 1), (8, 1), (72, 1), (2, 2), (16, 2), (16384, 2048)):
        times = [time_us(op, MIB << power, gpus, nodes, gpu=gpu.name) for power in range(14)]
        assert times == sorted(times)
        assert times[-1] == pytest.approx(2 * times[-2], rel=0.3)
    spread = [time_us(op, 256 * MIB, 8 * nodes, nodes, gpu=gpu.name) for nodes in (1, 2, 16, 256)]
    assert spread == sorted(set(spread))
    assert time_us(op, MIB, 1, gpu=gpu.name) == 0


def test_one_gpu_of_each_node_has_only_its_own_card():
    assert time_us("all_gather", 900 * MIB, 2, 2) == pytest.approx(450 * MIB / 45e3, rel=0.01)


def test_what_is_not_measured_is_said():
    def caveats(gpu, *facts):
        return " ".join(collectives.caveats([collectives.describe(collective(*facts), gpu)], gpu))

    assert "not measured" not in caveats(H100, "all_reduce", MIB, 8)
    assert "between nodes are not measured" in caveats(H100, "all_reduce", MIB, 16, 2)
    assert "PCIe's" in caveats("NVIDIA H100 PCIe", "all_reduce", MIB, 8)
    assert "broadcast is not measured" in caveats(H100, "broadcast", MIB, 8)


@pytest.mark.parametrize(
    ("order", "step_ms", "exposed_ms"),
    [
        ("launch:1 finish:2 launch:0 wait:2", 10, 0),
        ("launch:1 finish:2 wait:2 launch:0", 14, 4),
        ("launch:0 launch:1 finish:2 wait:2", 14, 4),
        ("launch:2 launch:0", 14, 4),
        ("[launch:1 finish:2]*3 launch:0 wait:2", 12, 2),  # a group runs one at a time
    ],
)
def test_a_collective_overlaps_as_its_stream_allows(order, step_ms, exposed_ms):
    kernel = CountedKernel("aten", "add", "uint8", (1,), {"plain": 1})
    kernels = (kernel, *(collective("all_reduce", 1, 8, 1, t) for t in ((ASYNC,), ())))
    timeline = price(
        Counts(kernels, {}, order=order),
        rates_for(BY_NAME["h100"]),
        lambda each, rates: 10_000 if each is kernel else 4000,
    )
    assert timeline.step_us / 1000 == pytest.approx(step_ms, abs=0.05)
    assert timeline.exposed_us / 1000 == pytest.approx(exposed_ms, abs=0.05)


def test_layers_with_their_own_cuda_events_fold():
    order = " ".join(f"record:{n} launch:0 record:{100 + n} wait:{n}" for n in range(2, 82))
    events = reuse_cuda_events(parse_events(f"wait:7 {order}", 1))
    assert fold_repeats(format_events(events)) == "wait:1 [record:2 launch:0 record wait:2]*80"
