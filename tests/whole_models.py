"""Whole steps that are compiled on a real GPU and on its simulation, and the facts to compare.

Besides the sixteen architectures of the suites, there are others that the simulator was not
written against, and steps with graph breaks, checkpointing, dynamic shapes and an optimizer.
"""

import collections
import contextlib
import functools
import json
import re
from importlib import metadata
from pathlib import Path

import torch
import torch.nn.functional as F

from pytest_padmm.compile.targets import target
from pytest_padmm.rules.matmul_ops import TRACKED_OPS
from pytest_padmm.run.compiled import Recipe
from pytest_padmm.run.run import Run
from pytest_padmm.timing.lock import GpuLock
from pytest_padmm.values.calls import Call
from suites import architectures
from suites.architectures import ARCHITECTURES

# Each takes a device, and gives a function, its keyword arguments and options for `inductor`.
STEPS = {}


def _model_step(build, training, device):
    fn, kwargs = architectures.step(*build(device), training)
    return fn, kwargs, {"backward": training}


def _add(name, build, modes=("training", "inference")):
    for mode in modes:
        STEPS[f"{name}-{mode}"] = functools.partial(_model_step, build, mode == "training")


for _name, _architecture in ARCHITECTURES.items():
    _add(_name, _architecture.build)
SIXTEEN = tuple(STEPS)


def _language_model(kind, device, **config):
    import transformers

    cls = getattr(transformers, kind)
    sizes = {"hidden_size": 512, "num_attention_heads": 8, "num_hidden_layers": 1}
    with torch.device(device):
        ids = torch.ones(2, 256, dtype=torch.int64)
        model = cls(cls.config_class(**{"vocab_size": 5003, "pad_token_id": 0, **sizes, **config}))
    return model, {"input_ids": ids, "labels": ids}


def _image_model(name, side, device, **config):
    import timm

    with torch.device(device):
        return timm.create_model(name, **config), {"x": torch.randn(8, 3, side, side)}


_GROUPED = {"intermediate_size": 1368, "num_key_value_heads": 2}
_LATENT = {
    **{"intermediate_size": 1024, "moe_intermediate_size": 256, "num_key_value_heads": 8},
    **{"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2},
    **{"first_k_dense_replace": 0, "q_lora_rank": 256},
}
_llama = functools.partial(_language_model, "LlamaForCausalLM", **_GROUPED)
for _name, _kind, _config in [
    ("phi3", "Phi3ForCausalLM", _GROUPED),
    ("opt", "OPTForCausalLM", {"ffn_dim": 1024}),
    ("gpt_neox", "GPTNeoXForCausalLM", {"intermediate_size": 1024}),
    ("deepseek_v3", "DeepseekV3ForCausalLM", _LATENT),
    ("deberta_v2", "DebertaV2ForMaskedLM", {"intermediate_size": 1024}),
    ("bart", "BartForCausalLM", {"decoder_layers": 1, "decoder_ffn_dim": 1024}),
]:
    _add(_name, functools.partial(_language_model, _kind, **_config), ["training"])
for _name, _kind, _config in [
    ("swin", "swin_tiny_patch4_window7_224", {"depths": (2,), "num_heads": (3,)}),
    ("mobilenet", "test_efficientnet", {}),
]:
    _add(_name, functools.partial(_image_model, _kind, 224, **_config), ["training"])


def _step(make):
    STEPS[make.__name__] = make
    return make


@_step
def checkpointing(device):
    model, kwargs = _llama(device, use_cache=False, attention_dropout=0.1)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    return *architectures.step(model, kwargs, True), {"backward": True}


@_step
def dynamic_shapes(device):
    model, kwargs = _llama(device, use_cache=False)
    torch._dynamo.mark_dynamic(kwargs["input_ids"], 1)
    return *architectures.step(model, kwargs, True), {"backward": True}


@_step
def optimizer(device):
    model, kwargs = _llama(device, use_cache=False)
    loss, _ = architectures.step(model, kwargs, True)
    adam = torch.optim.AdamW(model.parameters())

    def step(**kwargs):
        loss(**kwargs).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        adam.step()
        adam.zero_grad()

    return step, kwargs, {}


@_step
def torch_layers(device):
    with torch.device(device):
        layer = torch.nn.TransformerEncoderLayer(256, 4, 1001, batch_first=True)
        model, x = torch.nn.Sequential(layer, torch.nn.RMSNorm(256)), torch.randn(4, 77, 256)
    return *architectures.step(model, {"input": x}, True), {"backward": True}


@_step
def between_graphs(device):
    with torch.device(device):
        weight, x = torch.randn(257, 256, requires_grad=True), torch.randn(64, 256)

    @torch.compiler.disable
    def uncompiled(x):
        y = F.linear(x, weight) + torch.ones(257, device="cuda")
        return F.linear(x, weight) if y.is_cuda else y

    def step(x):
        with torch.autocast("cuda", torch.bfloat16):
            y = uncompiled(F.dropout(x.sin(), 0.1))
            scale = torch.tensor([1.0, 2.0] * 128, device=y.device)
            y = (y @ weight * scale + torch.arange(256).to(y.device)).softmax(-1)
        y = y * torch.tensor(2.0, device="cuda") + torch.tensor([1.0, 3.0], device="cuda").sum()
        return y if y.sum().item() < 0 else y.cumsum(-1) * torch.tensor(0.5)

    return step, {"x": x}, {"backward": True}


def key(matmul):
    """What the padding pass tells two timed decisions apart by."""
    return str((matmul.op, matmul.signature, matmul.operands, matmul.free_padding))


def facts(run):
    code = "\n".join(graph.code for graph in run.graphs)
    matmuls = (
        f"{each.phase} {each.op} {each.batch or 1}x{'x'.join(map(str, each.shape))} "
        f"{str(each.dtype).removeprefix('torch.')} padded by {each.padding}"
        for each in run.matmuls
        if each.op in TRACKED_OPS
    )
    attention = re.findall(r"= torch\.ops\.aten\._scaled_dot_product_(\w+)", code)
    return {
        "graphs": len(run.graphs),
        "matmuls": dict(sorted(collections.Counter(matmuls).items())),
        "attention": dict(sorted(collections.Counter(attention).items())),
        "triton_launches": len(re.findall(r"^ +\w+\.run\(", code, re.MULTILINE)),
    }


@functools.cache
def h100():
    """What benchmarks/record_steps.py stored."""
    return json.loads((Path(__file__).parent / "data" / "h100_steps.json").read_text())


def is_as_recorded(name):
    """Whether the H100 compiled this step with the installed releases."""
    versions = {each: metadata.version(each).partition("+")[0] for each in h100()["versions"]}
    return name in h100()["steps"] and versions == h100()["versions"]


def simulated(name, target_name="sm_90", steps=STEPS):
    """The step on meta tensors, with the H100's timed decisions replayed."""
    timings = h100()["steps"].get(name, {}).get("timings", {})
    fn, kwargs, options = steps[name]("meta")
    backward, config = options.pop("backward", False), options.pop("config", {})

    def timings_for(site):
        return timings.get(key(site)) and tuple(timings[key(site)])

    recipe = Recipe(fn, target(target_name), GpuLock(), config, timings_for, options)
    return contextlib.closing(Run(recipe, Call(fn, (), kwargs, backward)))


def differences(name, found):
    """How a simulated step's facts depart from the H100's."""
    real = h100()["steps"][name]
    lines = []
    for kind in ("matmuls", "attention"):
        there, here = collections.Counter(real[kind]), collections.Counter(found[kind])
        lines += (f"{count} fewer: {each}" for each, count in (there - here).items())
        lines += (f"{count} more: {each}" for each, count in (here - there).items())
    # Each release fuses in its own way.
    for kind, allowed in [("graphs", 0), ("triton_launches", 0.02)][: 1 + is_as_recorded(name)]:
        if abs(found[kind] - real[kind]) > allowed * real[kind]:
            lines.append(f"{found[kind]} {kind}, and {real[kind]} on the H100")
    return lines
