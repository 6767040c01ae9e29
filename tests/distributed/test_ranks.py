"""Being rank 0 of many: the marker, scripts, the audit, and what is refused."""

import os
import textwrap

import psutil
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _symmetric_memory
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from pytest_padmm import cli
from pytest_padmm.errors import CannotTell

pytestmark = pytest.mark.padmm(targets=["sm_90", "cuda"])
SIMULATED = pytest.mark.padmm(targets=["sm_90"])
SCRIPT = """
    import os, psutil, torch, torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    def train(rank):
        dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
        assert not psutil.Process().net_connections()
        assert os.environ["WORLD_SIZE"] == "16" and os.environ["LOCAL_WORLD_SIZE"] == "4"
        with torch.device("meta"):
            model = torch.nn.Sequential(torch.nn.Embedding(4096, 1024), torch.nn.Linear(1024, 4096))
        fully_shard(model).to_empty(device="cuda")
        for weight in model.parameters():
            torch.nn.init.normal_(weight)
        optimizer = torch.optim.AdamW(model.parameters())
        while True:
            for _ in range(2):
                model(torch.zeros(4, 256, dtype=torch.long, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    torch.multiprocessing.spawn(train, nprocs=4)
"""


@pytest.mark.padmm(gpus=16, gpus_per_node=4)
def test_a_marked_test_is_rank_zero(gpu_step):
    connections = psutil.Process().net_connections()
    assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (0, 16, "nccl")
    mesh, x = init_device_mesh("cuda", (4, 4)), torch.ones(1024, device="cuda")
    assert (
        init_device_mesh("cuda", (4, 2, 2), mesh_dim_names=tuple("abc"))["b", "c"]._flatten().size()
        == 4
    )
    dist.all_gather_object(names := [None] * 16, "rank")
    assert names == ["rank"] * 16
    pair = dist.split_group(mesh.get_group(0), [[0, 2], [1, 3]])
    assert dist.get_process_group_ranks(pair) == [0, 8]

    def step():
        dist.all_reduce(total := x.clone(), group=mesh.get_group(0))
        dist.all_reduce(total, dist.ReduceOp.MAX, mesh.get_group(1))
        return total

    run = gpu_step(step)
    across, within = run.cost.collectives
    assert run.output.tolist() == [4.0] * 1024
    assert (across.op, across.bytes, across.gpus, across.nodes) == ("all_reduce", 4096, 4, 4)
    assert within.nodes == 1
    assert run.cost.exposed_communication_us == pytest.approx(run.cost.communication_us)
    assert run.cost.step_us > run.cost.communication_us
    assert any("between nodes are not measured" in each for each in run.cost.caveats)
    assert psutil.Process().net_connections() == connections
    assert "16 GPUs, but it runs no collective" in gpu_step(x.sin).recipe.notes[-1]


@pytest.mark.padmm(gpus=2)
def test_fsdp_copies_its_shard_into_what_it_gathers(gpu_step):
    layer = nn.Linear(4, 4, bias=False, device="cuda")
    nn.init.constant_(layer.weight, 3)
    run = gpu_step(fully_shard(layer, reshard_after_forward=True), torch.ones(4, device="cuda"))
    assert run.output.tolist() == [12.0] * 4
    assert any("foreach_copy" in each.op for each in run.cost.kernels)


@pytest.mark.padmm(gpus=4)
def test_sync_batch_norm_gathers_its_statistics(gpu_step):
    norm, x = nn.SyncBatchNorm(64).cuda(), torch.randn(8, 64, 32, 32, device="cuda")
    x.requires_grad_()
    found = gpu_step(lambda: norm(x).sum().backward()).cost.collectives
    sizes = [("all_gather", 4 * (2 * 64 + 1) * 4), ("all_reduce", 2 * 64 * 4)]
    assert [(each.op, each.bytes) for each in found] == sizes


def test_an_unmarked_test_has_no_group(gpu_step):
    assert not dist.is_initialized()
    assert "WORLD_SIZE" not in os.environ
    with pytest.raises(ValueError, match="asks for 2 ranks, and was given gpus=1"):
        dist.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=0, world_size=2)


@pytest.mark.padmm(gpus=4)
def test_what_cannot_be_run_or_priced_is_refused(gpu_step):
    x = torch.ones(8, 8, device="cuda")
    stage = PipelineStage(nn.Linear(8, 8).cuda(), 0, 4, x.device)
    with pytest.raises(CannotTell, match="a pipeline's schedule"):
        ScheduleGPipe(stage, 4).step(x)
    with pytest.raises(CannotTell, match="send and recv"):
        dist.batch_isend_irecv([dist.P2POp(dist.isend, x, 1)])
    with pytest.raises(CannotTell, match="symmetric memory"):
        _symmetric_memory.rendezvous(x, dist.group.WORLD)
    with pytest.raises(ValueError, match="all_gather over 4 GPUs"):
        dist.all_gather([x, x], x)
    with pytest.raises(ValueError, match="6 rows are not equal parts"):
        dist.all_to_all_single(x[:6].clone(), x[:6])
    for shape in ((2, 4), (3,)):
        with pytest.raises(ValueError, match=r"a mesh of \d GPUs .* gpus=4"):
            init_device_mesh("cuda", shape)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gpus=0", "gpus is a whole number from 1 to 16,384, got 0"),
        ("gpus=10**6", "gpus is a whole number from 1 to 16,384"),
        ("gpus='8'", "got '8'"),
        ("gpus=12", "12 GPUs do not fill nodes of 8"),
        ("gpus=8", "needs the gpu_step fixture"),
    ],
)
def test_a_bad_count_stops_the_run(arguments, message, project):
    project.write(test_a=f"import pytest\n@pytest.mark.padmm({arguments})\ndef test(): pass")
    result = project.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()


@SIMULATED
def test_the_audit_of_a_script(padmm_target, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    options = ["--gpus=16", "--gpus-per-node=4", "--target=h100", "--report=audit.html"]
    assert cli.main(["audit", "train.py", *options]) == 0
    text, page = capsys.readouterr().out, (tmp_path / "audit.html").read_text()
    print(text)
    for expected in (
        "tokens a second (2,048 a step)",
        "FLOP utilisation",
        "is exposed",
        "it fits in 79",
        "2 x reduce_scatter over 16 GPUs in 4 nodes, 64.0 MiB",
        "the rates between nodes are not measured",
    ):
        assert expected in text
        assert expected in page
    assert "stream 2" in text
