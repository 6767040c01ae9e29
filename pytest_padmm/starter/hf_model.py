"""Describe a transformers model for the starter test: its class, and the inputs of one step."""

import inspect
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError

_PREDICTS_TOKENS = re.compile("CausalLM|MaskedLM|LMHead|ConditionalGeneration")
_TOKENS = 512


@dataclass(frozen=True)
class HfModel:
    name: str  # usable in a file name
    class_name: str
    config: str  # the text of its config.json
    folder: Path | None  # where that file is, or None for a model on the hub
    tokens: int
    inputs: dict[str, str]  # Python source for each argument of `forward`


def describe(subject: str) -> HfModel:
    """Read the config of a Hugging Face hub id or a folder. No weights are read."""
    from ..audit.inputs import hf_config  # which loads torch

    path = Path(subject).expanduser()
    folder = (path.parent if path.name == "config.json" else path) if path.exists() else None
    if folder and not (folder / "config.json").is_file():
        raise UsageError(f"there is no config.json in {folder}")
    config = hf_config.read(subject)
    kind = hf_config.model_class(config)
    try:
        inputs = _inputs(kind, config)
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"cannot make up the inputs of {kind.__name__}: {error}") from None
    folder = folder and folder.resolve()
    name = "_".join(re.findall("[a-z0-9]+", (folder or path).name.lower())) or "model"
    longest = getattr(config.get_text_config(), "max_position_embeddings", None) or _TOKENS
    tokens = min(_TOKENS, getattr(config, "max_target_positions", None) or longest)
    return HfModel(name, kind.__name__, config.to_json_string(), folder, tokens, inputs)


def _inputs(kind: Any, config: Any) -> dict[str, str]:
    """Return the source of each input. A language model with a vision tower gets only text."""
    takes, main = inspect.signature(kind.forward).parameters, kind.main_input_name
    has_labels = "labels" in takes and _PREDICTS_TOKENS.search(kind.__name__)
    ids = "torch.ones(BATCH, TOKENS, dtype=torch.int64)"
    inputs = {}
    if "input_ids" in takes and (main == "input_ids" or hasattr(config, "text_config")):
        inputs["input_ids"] = ids
    if "pixel_values" in takes and not (has_labels and inputs):
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        side = getattr(vision, "image_size", 224)
        height, width = (side, side) if isinstance(side, int) else side
        channels = getattr(vision, "num_channels", 3)
        inputs["pixel_values"] = f"torch.randn(BATCH, {channels}, {height}, {width})"
    if main == "input_features" and hasattr(config, "num_mel_bins"):
        frames = 2 * config.max_source_positions
        inputs[main] = f"torch.randn(BATCH, {config.num_mel_bins}, {frames})"
    if main == "input_values":
        inputs[main] = "torch.randn(BATCH, 80_000)"
    if not inputs:
        raise UsageError(f"{kind.__name__} takes {main}, whose shape is unknown: write the test")
    if has_labels:
        inputs["labels"] = ids
    elif "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = ids
    return inputs
