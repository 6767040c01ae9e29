"""Build a transformers model from its config, with made-up inputs and a call for each step."""

import collections
import contextlib
import copy
import functools
import inspect
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...cost.counts import wildcard_indices
from ...errors import UsageError
from ...gate.schema.audits import AuditedMatmul
from ...rules.operands import dtype_name
from ...values import objects
from ..rows import undecided_row
from . import hf_config, layer_cutting, long_steps, weights
from .subject import StepCall, Subject

DEFAULT_TOKENS, _MAX_LENGTH = 8192, 2048
_DEFAULT_BATCH, _AUDIO_SAMPLES, _DECODER_LENGTH = 32, 160_000, 128  # for inputs other than text
_POSITIONS = ("max_position_embeddings", "max_target_positions", "max_seq_len")
_CACHES = ("cache", "past_key_values", "cache_params")  # the last two in older transformers
_WIDTH = re.compile("size$|dim$|width|inner|embd|^d_")


@dataclass(frozen=True)
class HfOptions:
    tokens: int | None = None
    batch: int | None = None
    dtype: str | None = None
    backward: bool = False
    decode: bool = False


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
    trial = next(_steps(copy.deepcopy(model.train(options.backward)), options))
    obstacle = ""
    if long_steps.is_too_long(lambda: trial.fn(**trial.kwargs)):
        obstacle = f"its step has over {long_steps.MAX_OPS:,} ops, as a loop over the tokens gives"
    elif device:
        _fill_with_random_weights(model, device)
    steps = functools.partial(_steps, model, options)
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


def _steps(model: Any, options: HfOptions) -> Iterator[StepCall]:
    parameters = inspect.signature(model.forward).parameters
    inputs, sizes = _make_inputs(model, options)
    text = inputs.get("decoder_input_ids", inputs.get("input_ids"))
    generates = model.can_generate() and text is not None and not options.backward
    if options.decode and not generates:
        raise UsageError(f"--decode needs a model that generates, and not {type(model).__name__}")
    if "use_cache" in parameters or generates:
        inputs["use_cache"] = generates
    can_take_labels = text is not None and "labels" in parameters
    if options.backward and can_take_labels and model.get_output_embeddings():
        inputs["labels"] = text

    def call(**kwargs: Any) -> Any:
        output = model(**kwargs)
        return output if output.get("loss") is None or not options.backward else output.loss

    inference = "prefill" if generates else "forward pass"
    name = "training step" if options.backward else inference
    first = StepCall(f"{name} of {sizes}", call, (), inputs, options.backward)
    yield first
    if options.decode:
        assert text is not None
        name = f"decode step of {len(text)} tokens, each after {text.shape[1]}"
        yield StepCall(name, call, (), _next_token(model, first.output, text), False)


def _make_inputs(model: Any, options: HfOptions) -> tuple[dict[str, Any], str]:
    """Make up the inputs that the model needs, and describe their sizes in words."""
    config, parameters = model.config, inspect.signature(model.forward).parameters
    configs = list(hf_config.nested_configs(config))

    def setting(*keys: str, default: Any = None, among: list[Any] = configs) -> Any:
        found = (getattr(each, key, None) for key in keys for each in among)
        return next(filter(None, found), default)

    main = model.main_input_name
    names = [main] if isinstance(main, str) else list(main)
    if hasattr(model, "logit_scale") and "pixel_values" in parameters:  # as CLIP, which pairs both
        names = ["input_ids", "pixel_values"]
    positions = setting(*_POSITIONS, among=[config.get_text_config()], default=math.inf)
    batch, length = _batch_and_length(options, positions, is_text="input_ids" in names)

    side = setting("image_size", default=224)
    side = (side, side) if isinstance(side, int) else tuple(side)
    channels = setting("num_channels", default=3)
    if timm_size := (getattr(config, "pretrained_cfg", None) or {}).get("input_size"):
        channels, side = timm_size[0], tuple(timm_size[1:])
    frames = (config.num_frames,) if hasattr(config, "num_frames") else ()
    shapes = {
        "input_ids": (batch, length),
        "decoder_input_ids": (batch, length),
        "pixel_values": (batch, *frames, channels, *side),
        "input_values": (batch, _AUDIO_SAMPLES),
        "input_features": (
            batch,
            setting("num_mel_bins"),
            2 * setting("max_source_positions", default=0),
        ),
    }
    if config.is_encoder_decoder and "decoder_input_ids" in parameters:
        names.append("decoder_input_ids")
    for name in names:
        if not all(shapes.get(name, [0])):
            raise UsageError(f"cannot make up its input {name}: audit a MODULE:FUNCTION that does")
    if options.tokens and not any(name.endswith("ids") for name in names):
        raise UsageError(f"--tokens does not apply to its {names[0]}: use --batch")
    vocabulary = min(setting("vocab_size", default=2), 1000)
    with torch.device(model.device):
        inputs = {
            name: torch.randint(vocabulary, shapes[name])
            if name.endswith("ids")
            else torch.randn(shapes[name], dtype=model.dtype)
            for name in names
        }
    words = {"input_ids": "tokens", "decoder_input_ids": "decoder tokens"}
    sizes = (f"{'x'.join(map(str, shapes[name]))} {words.get(name, name)}" for name in names)
    return inputs, " and ".join(sizes)


def _batch_and_length(options: HfOptions, positions: float, is_text: bool) -> tuple[int, int]:
    """Choose how many sequences a step has, and how many tokens each."""
    positions = positions if positions > 0 else math.inf
    room = min(positions / 2 if options.decode else positions, _MAX_LENGTH)
    longest = int(room - room % 8 or room)  # some models keep a few positions for padding
    if is_text:
        batch = options.batch or math.ceil((options.tokens or DEFAULT_TOKENS) / longest)
    else:
        batch = options.batch or _DEFAULT_BATCH
    if not options.tokens:
        return batch, longest if is_text else _DECODER_LENGTH
    length = math.ceil(options.tokens / batch)
    if (length + 1 if options.decode else length) > positions:
        raise UsageError(
            f"{batch} sequences of {length} tokens pass the model's {positions} positions"
        )
    return batch, length


def _next_token(model: Any, prefill: Any, text: Tensor) -> dict[str, Any]:
    """Return the arguments that decode one more token of each sequence."""
    key = next((key for key in _CACHES if key in prefill), None)
    if key is None:
        raise UsageError(f"--decode needs a cache, and {type(model).__name__} returns none")
    for _, layer in list(objects.reachable({"cache": prefill[key]})):
        if isinstance(getattr(layer, "keys", None), Tensor) and layer.keys.ndim == 4:
            layer.update = _FullCache(layer.keys, layer.values).update
    arguments = {key: prefill[key], "use_cache": True}
    token = text[:, -1:].clone()
    if not model.config.is_encoder_decoder:
        return {**arguments, "input_ids": token}
    from transformers.modeling_outputs import BaseModelOutput

    encoded = BaseModelOutput(prefill.encoder_last_hidden_state)
    return {**arguments, "decoder_input_ids": token, "encoder_outputs": encoded}


class _FullCache:
    """Writes each token to the last place, so a step copies no cache and can be timed again."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = (torch.cat([each, each[:, :, -1:]], 2) for each in (keys, values))
        self.place = torch.full((1,), keys.shape[2], device=keys.device)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys.index_copy_(2, self.place, keys)
        self.values.index_copy_(2, self.place, values)
        return self.keys, self.values
