"""Scripts run unchanged in their own process, and are stopped when their step is warm."""

import textwrap
import time

import psutil
import pytest
import torch

from pytest_padmm import ScriptError, cli
from pytest_padmm.script.boundaries import OptimizerSteps

pytestmark = pytest.mark.padmm(targets=["sm_90", "cuda"])
SIMULATED = pytest.mark.padmm(targets=["sm_90"])
START = """
import sys, torch
from torch import nn

assert torch.cuda.is_available()
first, second = (nn.Linear(64, 64, bias=False).cuda() for _ in "ab")
x = torch.ones(8, 64, device="cuda")
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, start=START, name="train.py"):
        (tmp_path / name).write_text(start + textwrap.dedent(text))
        return name

    return write


def matmuls(run):
    return sum(each.kind == "matmul" for each in run.cost.kernels)


def test_a_step_ends_when_every_optimizer_has_stepped(write, gpu_step):
    write(
        "import torch\nDTYPE = torch.bfloat16 if torch.cuda.is_available() else None", "", "own.py"
    )
    script = write("""
        from own import DTYPE
        with torch.no_grad():
            for _ in range(5):
                first(x)
        often, seldom = (torch.optim.SGD(each.parameters()) for each in (first, second))
        update = torch.compile(seldom.step)
        while True:
            for _ in range(int(sys.argv[1])):
                with torch.autocast("cuda", DTYPE):
                    first(x).sum().backward()
                often.step()
            second(x).sum().backward()
            update()
        """)
    run = gpu_step.script(script, 3)
    assert (matmuls(run), run.cost.is_warm, len(run.graphs)) == (2 * 3 + 2, True, 1)
    assert "bfloat16" in {each.dtype for each in run.cost.kernels if each.flops}
    with pytest.raises(TypeError, match="cannot be called"):
        run()


def test_a_model_that_is_loaded_in_threads_and_then_wrapped(write, gpu_step):
    """Imitate transformers, which reserves memory and then loads in threads, and PEFT."""
    script = write("""
        from concurrent.futures import ThreadPoolExecutor

        class Detector(nn.Module):
            def __init__(self):
                super().__init__()
                self.mean = torch.zeros(4096, device="cuda")
                torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
                with ThreadPoolExecutor(1) as pool:
                    self.body = pool.submit(nn.Linear, 4096, 16384, False, "cuda").result()

            def forward(self, images):
                return self.body(torch.stack(images) - self.mean)

        unused = nn.Linear(4096, 8192, device="cuda")
        del unused
        model = Detector().requires_grad_(False)
        while True:
            model([torch.ones(3, 1, 4096, device="cuda")] * 2)
        """)
    run = gpu_step.script(script)
    assert [each.module for each in run.cost.kernels if each.flops] == ["body"]
    assert 256 <= run.cost.peak_bytes >> 20 < 300


@SIMULATED
def test_the_audit_of_an_eager_detector_that_logs_its_graph(write, padmm_target, tmp_path, capsys):
    (tmp_path / "tensorboardX").mkdir()
    write("class SummaryWriter:\n    add_graph = None", "", "tensorboardX/writer.py")
    script = write("""
        from tensorboardX.writer import SummaryWriter

        class Detector(nn.Sequential):
            def forward(self, images):
                return super().forward(torch.stack(images))

        model = Detector(first)
        SummaryWriter().add_graph(model, x)
        while True:
            model([torch.ones(3, 64, 64, device="cuda")] * 2)
        """)
    assert cli.main(["audit", script, "--target=h100"]) == 0
    text = capsys.readouterr().out
    for expected in ("(2 a step)", "no matmul is compiled", "graph for TensorBoard"):
        assert expected in text


@SIMULATED
def test_with_no_optimizer_a_step_is_a_call_of_the_outermost_model(write, gpu_step):
    write(
        """
        layers = [nn.Sequential(nn.Linear(64, 64).cuda()) for _ in range(5)]
        shared = nn.ReLU()
        second(x)
        with torch.no_grad():
            while True:
                for layer in layers:
                    x = shared(layer(x))
                x.argmax().item()
        """,
        name="serve.py",
    )
    run = gpu_step.module("serve")
    assert (matmuls(run), [each.reason for each in run.cost.host_syncs]) == (5, [".item()"])
    assert "from one call of Sequential to the next" in "".join(run.recipe.notes)


@pytest.mark.parametrize(
    ("order", "ends"),
    [("ababab", [2, 4, 6]), ("aabbaabbaabb", [3, 7, 11]), ("aabcbcaabcbcaabc", [4, 10, 16])],
)
def test_optimizers_at_uneven_rates_give_steps_of_one_length(order, ends):
    steps = OptimizerSteps(on_made=lambda: None)
    with steps.watching():
        optimizers = {name: torch.optim.SGD([torch.zeros(1)]) for name in order}
        optimizers["a"].__init__([torch.zeros(1)])
    ended = [optimizers[name].step() or steps.has_step_ended() for name in order]
    assert [at + 1 for at, has_ended in enumerate(ended) if has_ended] == ends


def test_the_step_of_a_captured_script_is_its_replay(write, gpu_step):
    script = write("""
        import os
        os.environ["LOCAL_RANK"]
        optimizer = torch.optim.Adam(first.parameters(), capturable=True)

        def step():
            first(x).sum().backward()
            optimizer.step()
            second.weight.data.lerp_(first.weight.data, 0.1)

        def main(rank):
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(11):
                    step()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                step()
            while True:
                graph.replay()

        torch.multiprocessing.spawn(main, nprocs=torch.cuda.device_count())
        """)
    run = gpu_step.script(script)
    replays = [each.kind for each in run.cost.counts.events].count("replay")
    assert (matmuls(run), replays, run.cost.kernels[-1].op) == (2, 1, "lerp")


@SIMULATED
def test_a_loop_that_updates_its_weights_by_hand_is_stopped_too(write, gpu_step):
    script = write("""
        model = nn.DataParallel(first)
        while True:
            model(x.cpu()).sum().backward()
            first.weight.data.add_(first.weight.grad, alpha=-0.1)
        """)
    run = gpu_step.script(script, timeout_s=60)
    assert (matmuls(run), len(run.cost.host_syncs)) == (2, 2)


@SIMULATED
@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("raise KeyError('lr')", r"(?s)train.py raised KeyError.*last words.*KeyError: 'lr'"),
        ("sys.exit('no data')", r"(?s)exited with status 1 before its step was warm.*no data"),
        (
            "for _ in range(5): first(x)\nunused = torch.optim.SGD(first.parameters())",
            r"(?s)ended before its step was warm, after 0 of.*its SGD never stepped.*last words",
        ),
        ("import os; os.abort()", r"(?s)was killed by SIGABRT.*last words"),
    ],
)
def test_a_script_that_ends_early_gets_one_error(ending, cause, write, gpu_step):
    with pytest.raises(ScriptError, match=cause):
        gpu_step.script(write(f"print('last words')\n{ending}"), "--token=secret")


@SIMULATED
def test_a_script_that_hangs_is_stopped_with_all_that_it_started(write, gpu_step, tmp_path):
    script = write(f"""
        import subprocess, time
        command = [sys.executable, "-c", "import time; time.sleep(600)", {str(tmp_path)!r}]
        for leaves_group in (False, True):
            subprocess.Popen(command, start_new_session=leaves_group)
        print("started both")
        time.sleep(600)
        """)

    def left():
        commands = (each.info["cmdline"] or [""] for each in psutil.process_iter(["cmdline"]))
        return [each for each in commands if str(tmp_path) in each[-1]]

    with pytest.raises(ScriptError, match=r"(?s)reached no warm step in 20 s.*started both"):
        gpu_step.script(script, timeout_s=20)
    time.sleep(0.2)
    assert left() == []


@SIMULATED
def test_misuse(write, gpu_step):
    with pytest.raises(ScriptError, match=r"there is no script gone\.py"):
        gpu_step.script("gone.py")
    with pytest.raises(ValueError, match="12 GPUs do not fill nodes of 8"):
        gpu_step.script(write(""), gpus=12)
