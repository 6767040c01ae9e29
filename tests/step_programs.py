"""Programs that train and generate, changes to them, and the facts of a step's trace."""

import collections
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

PROGRAMS = Path(__file__).with_name("programs")
NANOGPT = os.environ.get("NANOGPT")  # a clone of karpathy/nanoGPT, which has no package
_NANOGPT_FLAGS = (
    "--n_layer=4",
    "--batch_size=8",
    "--gradient_accumulation_steps=2",
    "--eval_iters=1",
)
SCRIPTS = {
    "nanogpt": ("train.py", *_NANOGPT_FLAGS),
    "trainer": ("train_with_trainer.py",),
    "lightning": ("train_with_lightning.py",),
    "generate": ("generate_with_static_cache.py",),
}


class Change(NamedTuple):
    """More arguments, or an edit of nanoGPT's files. `cause` is a pattern, and None if harmless."""

    program: str
    argv: tuple[str, ...] = ()
    edit: tuple[str, str] | None = None
    cause: str | None = None


_EAGER, _FLOAT32 = "now runs eagerly", "bfloat16 became (tf32|float32)"
CHANGES = {
    **{name: Change(name) for name in SCRIPTS},
    "nanogpt_eager": Change("nanogpt", ("--compile=False",), cause=_EAGER),
    "nanogpt_vocabulary": Change("nanogpt", edit=("50304", "50257"), cause="width of 50257"),
    "nanogpt_float32": Change("nanogpt", ("--dtype=float32",), cause=_FLOAT32),
    "nanogpt_no_flash": Change(
        "nanogpt", edit=("self.flash = ", "self.flash = 0 and "), cause="attention"
    ),
    "nanogpt_learning_rate": Change("nanogpt", ("--learning_rate=3e-4",)),
    "nanogpt_clipping": Change("nanogpt", ("--grad_clip=0.5",)),
    "nanogpt_renamed": Change("nanogpt", edit=("self.mlp", "self.feed_forward")),
    "nanogpt_moved": Change("nanogpt", edit=("import math\n", "import math\n\n\n")),
    "trainer_eager": Change("trainer", ("torch_compile=False",), cause=_EAGER),
    "trainer_checkpointing": Change(
        "trainer", ("gradient_checkpointing=True",), cause="more calls|new matmuls"
    ),
    "trainer_unfused_adamw": Change("trainer", ("optim='adamw_torch'",), cause="foreach"),
    "trainer_learning_rate": Change("trainer", ("learning_rate=1e-4",)),
    "trainer_schedule": Change("trainer", ("lr_scheduler_type='cosine'",)),
    "trainer_saves": Change("trainer", ("save_steps=900",)),
    "trainer_seed": Change("trainer", ("seed=7",)),
    "lightning_float32": Change("lightning", ("--precision=32-true",), cause=_FLOAT32),
    "lightning_pageable": Change("lightning", ("--pageable",), cause="pinned"),
    "lightning_metric": Change("lightning", ("--metric=train_loss",)),
    "lightning_learning_rate": Change("lightning", ("--learning-rate=1e-4",)),
    "generate_no_cuda_graphs": Change("generate", ("mode='default'",), cause="CUDA graphs are off"),
    "generate_eager": Change("generate", ("disable_compile=True",), cause=_EAGER),
    "generate_sampling": Change(
        "generate", ("do_sample=True", "top_p=0.9"), cause="logits_process|utils.py"
    ),
    "generate_seed": Change("generate", ("seed=3",)),
    "generate_other_end": Change("generate", ("eos_token_id=1",)),
    "generate_temperature": Change("generate", ("temperature=1.0",)),
}


def set_up(name, folder):
    """Put a changed program in an empty folder, and return its script and arguments."""
    change = CHANGES[name]
    script, *argv = SCRIPTS[change.program]
    if change.program != "nanogpt":
        shutil.copy(PROGRAMS / script, folder)
        return script, *argv, *change.argv
    for path in Path(NANOGPT).glob("*.py"):
        (folder / path.name).write_text(path.read_text().replace(*change.edit or ("", "")))
    (data := folder / "data" / "openwebtext").mkdir(parents=True)
    for split in ("train", "val"):
        np.random.default_rng(0).integers(50000, size=1 << 18, dtype="uint16").tofile(
            data / f"{split}.bin"
        )
    return script, *argv, *change.argv


def facts(counts):
    """Return the graphs, matmuls, syncs, copies and CUDA graphs of a step, as plain data."""
    kinds = collections.Counter(event.kind for event in counts.events)
    matmuls = (f"{each.sizes} {each.dtype}" for each in counts.kernels if each.kind == "matmul")
    copies = (
        f"{each.shape[0]} {each.dtype} {' '.join(sorted(set(each.traits) - {'eager', 'implicit'}))}"
        for each in counts.kernels
        if {"to_gpu", "to_host"} & set(each.traits)
    )
    return {
        "graphs": kinds["graph"] + kinds["training_graph"],
        "matmuls": dict(collections.Counter(matmuls)),
        "syncs": [each.reason for each in counts.host_syncs],
        "copies": list(copies),
        "cuda_graphs": kinds["replay"] + kinds["managed_replay"],
        "cuda_graph_skips": [each.reason for each in counts.cuda_graph_skips],
    }


def before_padding(facts):
    """Round each matmul's sizes up to 8, since only a real GPU's timing may pad them."""
    matmuls = collections.Counter()
    for name, calls in facts["matmuls"].items():
        matmuls[re.sub(r"\d+(?=x| [a-z]+\d)", lambda n: str(-(-int(n[0]) // 8) * 8), name)] += calls
    return facts | {"matmuls": matmuls}
