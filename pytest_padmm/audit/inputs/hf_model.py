"""Build a transformers model from its config, shortened to one layer of each kind."""

import collections
import contextlib
import copy
import functools
import re
from typing import Any

import torch

from ...cost.counts import wildcard_indices
from ...gate.schema.audits import AuditedMatmul
from ...rules.operands import dtype_name
from ..rows import undecided_row
from . import hf_config, layer_cutting, long_steps, weights
from .hf_steps import HfOptions, steps_of
from .subject import Subject

_WIDTH = re.compile("size$|dim$|width|inner|embd|^d_")


def make_subject(name: str, options: HfOptions, device: torch.device | None) -> Subject:
    """Build the model with one layer of each kind, on `device` or else on the meta device."""
    config, notes = hf_config.read(name), []
    configs = list(hf_config.nested_configs(config))
    stated = (getattr(each, "dtype", None) or vars(each).get("torch_dtype") for each in configs)
    dtype = options.dtype or next(map(dtype_name, filter(None, stated)), None)
    if dtype is None:
        notes.append("the config names no dtype, so this is bfloat16; --dtype sets another")
    config_keys = {
        size: key
        for each in reversed(configs)
        for key, size in reversed(vars(each).items())
        if type(size) is int and _WIDTH.search(key)
    }
    model = hf_config.meta_model(config, getattr(torch, dtype or "bfloat16"))
    matrices = weights.matrices(model)
    experts = (p for key, p in model.named_parameters() if "experts" in key and p.ndim == 3)
    if model.dtype == torch.bfloat16 and any(n % 8 for each in experts for n in each.shape[1:]):
        notes = ["a grouped matmul refuses its experts, so this is float16, which loops over them"]
        model = hf_config.meta_model(config, torch.float16)
    stock = type(model).__name__
    if config.names_own_code:
        notes.append(
            f"the config names code of its own (auto_map), which is never run: this is "
            f"transformers' {stock}, which may differ. To audit that code, give a MODULE:FUNCTION"
        )
    elif config.architectures and stock not in config.architectures:
        notes.append(f"the config names {config.architectures[0]}, and this is {stock} instead")
    if getattr(config, "quantization_config", None):
        notes.append("the config's quantisation is not applied")
    # Compiled experts use this one anyway, and choosing it at each call breaks the graph.
    with contextlib.suppress(AttributeError, ValueError):
        model.set_experts_implementation("grouped_mm")
    repeats = layer_cutting.cut_layers(model, _held_configs(model))
    architecture = getattr(config, "architecture", None) if "Timm" in stock else None
    title = f"hf:{name}, {architecture or stock} in {dtype_name(model.dtype)}"
    trial = next(steps_of(copy.deepcopy(model.train(options.backward)), options))
    obstacle = ""
    if long_steps.is_too_long(lambda: trial.fn(**trial.kwargs)):
        obstacle = f"its step has over {long_steps.MAX_OPS:,} ops, as a loop over the tokens gives"
    elif device:
        _fill_with_random_weights(model, device)
    steps = functools.partial(steps_of, model, options)
    return Subject(title, [model], steps, matrices, repeats, config_keys, notes, obstacle)


def linear_layer_rows(subject: Subject, tokens: int) -> list[AuditedMatmul]:
    """Make a row for each weight matrix, as a linear layer on that many tokens."""
    counts = collections.Counter(
        (wildcard_indices(each.name), each.features) for each in subject.matrices
    )
    return [
        undecided_row(subject.linear_signature(tokens, features), name, count)
        for (name, features), count in counts.items()
    ]


def _held_configs(model: Any) -> list[Any]:
    """List the distinct configs that the model's modules hold, since some copy theirs."""
    configs = {}
    for module in model.modules():
        if config := getattr(module, "config", None):
            configs.update({id(each): each for each in hf_config.nested_configs(config)})
    return [each for each in configs.values() if hasattr(each, "model_type")]


def _fill_with_random_weights(model: Any, device: torch.device) -> None:
    model.to_empty(device=device)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.02)
        for buffer in model.buffers():
            buffer.fill_(1 if buffer.is_floating_point() else 0)
    model.tie_weights()
