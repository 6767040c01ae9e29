"""Run steps in real processes over gloo on loopback, and print rank 0's collectives as JSON.

python collectives_over_gloo.py STORE_FILE PROCESSES STEP...
"""

import functools
import json
import os
import sys
from pathlib import Path

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
sys.path.insert(0, str(Path(__file__).parents[1]))

import distributed_steps
import torch
import torch.distributed as dist

# For each op, its kind and the argument that is its whole buffer.
OPS = {
    "allreduce_": ("all_reduce", 0),
    "broadcast_": ("broadcast", 0),
    "allgather_": ("all_gather", 0),
    "_allgather_base_": ("all_gather", 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 0),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1),
    "alltoall_base_": ("all_to_all", 1),
}
seen = []


def size_of(buffer):
    return sum(map(size_of, buffer)) if isinstance(buffer, list) else buffer.nbytes


@torch.compiler.disable
def record(name, *args, **kwargs):
    kind, buffer = OPS[name]
    group = next(each for each in args if isinstance(each, torch.ScriptObject))
    seen.append([kind, size_of(args[buffer]), dist.ProcessGroup.unbox(group).size()])
    return getattr(torch.ops.c10d, name).default._op_dk(torch.DispatchKey.CPU, *args, **kwargs)


def run_rank(rank, store, processes, names):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=processes)
    library, found = torch.library.Library("c10d", "IMPL"), {}
    for name in OPS:
        library.impl(name, functools.partial(record, name), "BackendSelect")
    torch.compiler.set_stance(force_backend="aot_eager")  # Inductor would start a C++ compiler
    for name in names:
        step = distributed_steps.STEPS[name](distributed_steps.Size(device="cpu"))
        for _ in range(3):
            seen.clear()
            step()
        found[name] = list(seen)
    if rank == 0:
        print(json.dumps(found), flush=True)
    dist.barrier()


if __name__ == "__main__":
    store, processes, *names = sys.argv[1:]
    arguments = (store, int(processes), names)
    torch.multiprocessing.start_processes(run_rank, arguments, int(processes), start_method="fork")
