"""Make up the inputs of a transformers model, and a call for each of its steps."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...errors import UsageError
from ...values import objects
from . import hf_config
from .subject import StepCall

DEFAULT_TOKENS, _MAX_LENGTH = 8192, 2048
_DEFAULT_BATCH, _AUDIO_SAMPLES, _DECODER_LENGTH = 32, 160_000, 128  # for inputs other than text
_POSITIONS = ("max_position_embeddings", "max_target_positions", "max_seq_len")
_CACHES = ("cache", "past_key_values", "cache_params")  # the last two in older transformers


@dataclass(frozen=True)
class HfOptions:
    tokens: int | None = None
    batch: int | None = None
    dtype: str | None = None
    backward: bool = False
    decode: bool = False


def steps_of(model: Any, options: HfOptions) -> Iterator[StepCall]:
    """Yield the first step, and with `decode` a second that continues from its `output`."""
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
