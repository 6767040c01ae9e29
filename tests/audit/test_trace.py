"""Traces of torch.profiler: real ones of the CPU, and the same with a GPU's kernels added."""

import gzip
import json

import browser
import pytest
import torch
from default_baselines import default_baselines  # noqa: F401
from torch import nn
from torch.profiler import profile, record_function, schedule

from pytest_padmm.audit.inputs import trace_file
from pytest_padmm.cli import main
from pytest_padmm.rules.gpus import BY_NAME

WIDTHS = {1001: 10.0, 2050: 400.0}  # the time that each of its matmuls' kernels is given


def recorded(path, tokens=37, widths=WIDTHS, steps=2, **options):
    layers = [nn.Sequential(nn.Linear(64, n), nn.GELU(), nn.Linear(n, 64)) for n in widths]
    model, x = nn.Sequential(*layers).bfloat16(), torch.randn(tokens, 64).bfloat16()
    options = {"record_shapes": True, "activities": [torch.profiler.ProfilerActivity.CPU]} | options
    with profile(
        schedule=schedule(wait=0, warmup=1, active=steps, repeat=1), **options
    ) as profiler:
        for _ in range(1 + steps):
            with record_function("<b>net</b>"):
                loss = model(x).sum()
            loss.backward()
            profiler.step()
    profiler.export_chrome_trace(str(path))
    return json.loads(path.read_text())


def with_kernels(trace, times, graphed_us=0):
    """Each matmul launches one kernel, in the form that CUPTI's records have."""
    events = trace["traceEvents"]
    matmuls = [each for each in events if each["name"] in ("aten::mm", "aten::addmm")]
    for number, op in enumerate(matmuls, 1):
        sizes = {n for dims in op["args"]["Input Dims"] for n in dims}
        time = next((time for width, time in times.items() if width in sizes), 1.0)
        launch = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 0.001}
        launch |= {"ts": op["ts"] + op["dur"] - 0.01, "args": {"correlation": number}}
        events.append({**op, **launch})
        events.append({**op, **launch, "cat": "kernel", "name": "gemm", "pid": 0, "dur": time})
    if graphed_us:
        events.append({"cat": "kernel", "name": "k", "ts": 0, "dur": graphed_us})
    return trace | {"deviceProperties": [{"id": 0, "name": "a made-up GPU"}]}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return json.dumps(recorded(tmp_path_factory.mktemp("trace") / "a.json"))


@pytest.fixture
def audit(tmp_path):
    def run(trace, *flags, name="t.json"):
        content = json.dumps(trace).encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        assert main(["audit", str(tmp_path / name), f"--report={tmp_path}/r.json", *flags]) == 0
        return json.loads((tmp_path / "r.json").read_text())

    return run


@pytest.mark.parametrize("name", ["t.json", "t.pt.trace.json.gz"])
@pytest.mark.parametrize("times", [WIDTHS, {1001: 400.0, 2050: 10.0}])
def test_it_ranks_by_the_traces_own_times(name, times, text, audit):
    found = audit(with_kernels(json.loads(text), times), name=name)
    (step,) = found["steps"]
    slowest = max(times, key=times.get)
    # Two matmuls forward and four backward for each width, but the input needs no gradient.
    assert step["time_us"] == pytest.approx(5 * times[1001] + 6 * times[2050])
    assert (step["basis"], step["device"]) == ("traced", "a made-up GPU")
    assert step["gains"][0]["size"] == slowest
    assert slowest in found["products"][0]["shape"]
    assert 37 not in [each["size"] for each in step["gains"]]
    assert step["remedies"][0]["code"] == "pytest_padmm.align(model)"


def test_a_trace_of_the_cpu_is_ranked_by_its_ops_and_says_so(tmp_path, audit, capsys):
    # So few rows lose next to nothing at 2050, and real times would decide whether it is listed.
    trace = recorded(tmp_path / "a.json", widths=[1001, 2049])
    (step,) = audit(trace)["steps"]
    assert {each["size"] for each in step["gains"]} == {1001, 2049}
    spans = [each["dur"] for each in trace["traceEvents"] if "ProfilerStep" in each["name"]]
    assert 0.2 * sum(spans) < 2 * step["time_us"] <= sum(spans)
    assert "its times are the CPU's" in capsys.readouterr().out


def test_an_odd_count_of_tokens_is_nothing_to_gain(tmp_path, audit, capsys):
    audit(with_kernels(recorded(tmp_path / "a.json", widths=[4304]), {}), "--tp=4")
    whole, shard, *_ = capsys.readouterr().out.split("\n\n")
    assert "nothing to gain" in whole
    assert "width = 4352" in shard


def test_kernels_of_no_op_are_owned_up_to(text, audit, capsys):
    audit(with_kernels(json.loads(text), WIDTHS, graphed_us=4900))
    assert "50% of the time is in kernels whose op has no shapes" in capsys.readouterr().out


def made_up(*parts, device=None):
    devices = [{"id": 0, "name": BY_NAME["h100"].name} | (device or {})]
    return {"traceEvents": [each for part in parts for each in part], "deviceProperties": devices}


def span(name, ts, dur, cat="user_annotation", **args):
    return [{"name": name, "cat": cat, "ts": ts, "dur": dur, "args": args}]


def kernel(ts, dur, correlation, name="gemm", stream=7, device=0):
    return span(name, ts, dur, "kernel", correlation=correlation, stream=stream, device=device)


def launch(ts):
    """The correlation of a launch is its time."""
    return span("cudaLaunchKernel", ts, 1, "cuda_runtime", correlation=ts)


def op(ts, name="aten::mm", n=1024):
    shapes = {"Input Dims": [[4096, 1024], [1024, n]], "Input type": ["c10::BFloat16"] * 2}
    return span(name, ts - 1, 3, "cpu_op", **shapes) + launch(ts)


def times_by_op(found):
    return {each["module"]: round(each["time_us"]) for each in found["steps"][0]["modules"]}


def test_only_the_kernels_that_the_steps_launched_count(audit, capsys):
    warm_up = kernel(100, 300, correlation=5) + op(50) + kernel(400, 70, 50)
    steps = [span(f"ProfilerStep#{n}", 100 * n, 99) for n in (1, 2, 3)]  # the last is empty
    late = kernel(1000, 40, 110) + kernel(1040, 60, 210)
    (step,) = audit(made_up(warm_up, *steps, op(110), op(210), late))["steps"]
    assert (step["name"], step["time_us"]) == ("mean of 2 steps", 50)
    assert "370 us of kernels is left out" in capsys.readouterr().out


def test_streams_that_overlap_count_once_and_hide_a_collective(audit, capsys):
    ops = op(10), op(20, n=512), op(30, "record_param_comms")
    kernels = kernel(100, 100, 10), kernel(160, 80, 20, stream=8), kernel(90, 200, 30, "nccl", 9)
    found = audit(made_up(*ops, *kernels))
    assert found["steps"][0]["time_us"] == pytest.approx(200)
    expected = {"mm 4096x1024x1024": 80, "mm 4096x1024x512": 60, "record_param_comms": 60}
    assert times_by_op(found) == expected
    assert "kernels overlap for 180 us" in capsys.readouterr().out


@pytest.mark.parametrize("hidden", [launch(20), op(20, "vllm::fused_moe"), op(20, "triton_tem_0")])
def test_a_trace_that_hides_its_sizes_is_not_called_clean(hidden, audit, capsys, tmp_path):
    trace = made_up(op(10), kernel(100, 40, 10), hidden, kernel(200, 960, 20))
    assert audit(trace, f"--report={tmp_path}/r.html")["steps"][0]["unaudited_us"] == 960
    text, page = capsys.readouterr().out, (tmp_path / "r.html").read_text()
    assert "cannot tell what there is to gain: 96% of the time was not audited" in text
    assert "nothing to gain" not in text + page
    assert '<section class="clean"' not in page


def test_the_kernels_of_a_cuda_graph_are_listed_by_name(audit, capsys):
    odd = "void cutlass::Kernel2<cutlass_80_tensorop_s16816gemm_bf16_128x64_32x6_tn_align2>(Params)"
    norm = "void at::(anonymous namespace)::rms_norm<float>(float*)"
    graph = launch(20), kernel(200, 300, 20, odd), kernel(500, 60, 20, norm)
    found = audit(made_up(op(10, n=1001), kernel(100, 100, 10), *graph))
    assert times_by_op(found) == {
        "cutlass_80_tensorop_s16816gemm_bf16_128x64_32x6": 300,
        "mm 4096x1024x1001": 100,
        "rms_norm": 60,
    }
    text = capsys.readouterr().out
    assert "estimated, and 78% of the time was not audited" in text
    assert "300 us of that is in matmuls whose kernels are those for misaligned sizes" in text


@pytest.mark.parametrize("cat", ["user_annotation", "cpu_op"])
def test_the_compilers_own_marks_are_no_modules(cat, audit):
    marks = span("Torch-Compiled Region: 0/0", 1, 90, cat) + span("encoder", 0, 99)
    marks += span("## Call CompiledFxGraph fabc123 ##", 2, 80, cat)
    kernels = kernel(100, 40, 10), kernel(200, 2, 20, "triton_poi_fused_add_3")
    assert times_by_op(audit(made_up(marks, op(10), launch(20), *kernels))) == {
        "encoder: mm 4096x1024x1024": 40,
        "encoder: triton_poi_fused_add": 2,
    }


def test_a_trace_is_priced_as_its_own_gpu(audit):
    def gain(name, *flags):
        trace = made_up(op(10, n=1001), kernel(100, 400, 10, device=1))
        trace["deviceProperties"].append({"id": 1, "name": BY_NAME[name].name})
        (step,) = audit(trace, *flags)["steps"]
        assert step["device"] == BY_NAME[name].name
        return step["gains"][0]["gain_us"]

    assert gain("a100") == gain("h100", "--target=sm_80") != gain("h100")
    assert gain("b200") == gain("h100", "--target=sm_100") != gain("h100")


@pytest.mark.parametrize(
    ("device", "name"),
    [
        (
            {"name": "NVIDIA A10G", "computeMajor": 8, "computeMinor": 6, "numSms": 80},
            "NVIDIA A10G",
        ),
        ({"name": "", "computeMajor": 9, "computeMinor": 4, "warpSize": 64}, "an unnamed AMD GPU"),
        ({"name": None, "computeMajor": "?", "numSms": -1}, "an unnamed GPU"),
    ],
)
def test_an_unknown_gpu_is_called_uncalibrated(device, name, audit, capsys):
    found = audit(made_up(op(10, n=1001), kernel(100, 400, 10), device=device))
    assert found["steps"][0]["gains"][0]["size"] == 1001
    assert f"the rates of {name} are uncalibrated" in capsys.readouterr().out


def test_a_bare_list_of_events_with_no_strides_is_read(text, audit):
    events = with_kernels(json.loads(text), WIDTHS)["traceEvents"]
    for each in events:
        each.get("args", {}).pop("Input Strides", None)
    assert audit(events)["steps"][0]["gains"][0]["size"] == 2050


def test_the_page_opens_with_the_answer_and_names_stay_text(text, audit, tmp_path):
    audit(with_kernels(json.loads(text), WIDTHS), f"--report={tmp_path}/r.html")
    shown = browser.opened((tmp_path / "r.html").as_uri(), tmp_path / "r.png")
    parts = [
        "2.45 ms",
        "to gain",
        "pytest_padmm.align(model)",
        'class="chart"',
        "<i style",
        "<table>",
    ]
    assert sorted(parts, key=shown.index) == parts
    assert "&lt;b&gt;net&lt;/b&gt;: addmm 37x64x2050" in shown


def refusal(path, capsys, *flags):
    assert main(["audit", str(path), *flags]) == 4
    (line,) = (each for each in capsys.readouterr().err.splitlines() if "padmm" in each)
    return line


def test_a_trace_without_shapes_gets_the_setting(tmp_path, capsys):
    recorded(tmp_path / "a.json", record_shapes=False)
    assert "record_shapes=True" in refusal(tmp_path / "a.json", capsys)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"traceEvents": [{"name": "a', "is cut short"),
        ("a.json", b'{"model_type": "llama"}', "no trace of torch.profiler"),
        ("a.json.gz", b"{}", "Not a gzipped file"),
        ("a.json.gz", gzip.compress(b" " * 99)[:-9], "ended before"),
        ("a.json", b" " * (1 << 20 | 1), "over 1 MiB, which is the limit"),
        ("a.json.gz", gzip.compress(b" " * (1 << 20 | 1)), "over 1 MiB unpacked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(name, content, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(trace_file, "MAX_BYTES", 1 << 20)
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name, capsys)
