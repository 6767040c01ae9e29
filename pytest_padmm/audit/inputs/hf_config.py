"""Read a transformers config from a folder or the Hub, and build its model with no weights."""

import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from ...errors import UsageError
from .layer_cutting import DEPTH

MAX_BYTES, MAX_LAYERS = 16 << 20, 1024
_MAX_MODULES = 100_000  # catches a count of layers under a key that is not known here
_STAGES = re.compile(r"(^|_)(depths?|repeats|num_blocks|layers_per_block)$")
_CONFIG = "config.json"
_TASKS = (
    *("SPEECH_SEQ_2_SEQ", "SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM", "IMAGE_TEXT_TO_TEXT", "CAUSAL_LM"),
    *("IMAGE_CLASSIFICATION", "CTC"),
)
# With these, a config could have transformers fetch a kernel's code, or a backbone's weights.
_FETCHES = re.compile(
    "auto_map|_implementation|use_pretrained_backbone|configuration_files|checkpoint_path"
)
_TIMM = "timm_wrapper"
_BUILT_IN = ("eager", "sdpa", "batched_mm", "grouped_mm")


def read(name: str) -> Any:
    """Load the config of a folder, a file or a Hub id, as `AutoConfig` does with no remote code.

    Its `names_own_code` says whether the file asked for such code.
    """
    os.environ["USE_HUB_KERNELS"] = "0"
    try:
        import transformers
    except ImportError:
        raise UsageError("hf: needs transformers: pip install transformers") from None
    path = _find_config(name)
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        settings = json.loads(path.read_bytes(), object_hook=_decode_float)
        if not isinstance(settings, dict):
            raise ValueError("it is not a JSON object")
        has_own_code, settings = _has_own_code(settings), _sanitize(settings)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if {"pretrained_cfg", "architecture"} <= settings.keys():
        settings.setdefault("model_type", _TIMM)
    kind = settings.get("model_type")
    if kind == _TIMM and not re.fullmatch(r"[\w.]*", str(settings.get("architecture", ""))):
        # timm would take it for a folder or a Hub id, and load weights from there.
        raise UsageError(f"the architecture in {path} is no name of a timm model")
    if not isinstance(kind, str):
        raise UsageError(
            f"the config of {name} has no model_type, so it is not one of transformers or timm"
        )
    if kind not in transformers.CONFIG_MAPPING:
        raise UsageError(
            f"transformers {transformers.__version__} has no architecture {kind!r}, and a "
            "repository's own code is never run: upgrade it, or audit a MODULE:FUNCTION"
        )
    try:
        with tempfile.TemporaryDirectory(prefix="padmm-") as folder:
            Path(folder, _CONFIG).write_text(json.dumps(settings))
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.names_own_code = has_own_code
        return config
    except Exception as error:  # its validators raise many kinds
        raise UsageError(f"cannot use {path}: {' '.join(str(error).split())[:400]}") from None


def _find_config(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists():
        return path / _CONFIG if path.is_dir() else path
    import huggingface_hub as hub
    from huggingface_hub import errors

    repository, _, tag = name.partition("@")
    revision = tag or None
    hub.utils.disable_progress_bars()  # type: ignore[attr-defined]
    try:
        # A download would go on retrying for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _CONFIG, revision=revision))
        return Path(hub.hf_hub_download(repository, _CONFIG, revision=revision))
    except errors.HFValidationError:
        raise UsageError(f"{name} is no folder, and no Hub id") from None
    except errors.RevisionNotFoundError:
        why = f"the Hub has no revision {revision} of it"
    except errors.GatedRepoError:
        why = "on the Hub it is gated: get access, and set HF_TOKEN"
    except (errors.RepositoryNotFoundError, errors.EntryNotFoundError):
        why = "the Hub has no config.json for it, or needs HF_TOKEN"
    except Exception as error:  # of its HTTP client, which differs by release
        status = getattr(getattr(error, "response", None), "status_code", None)
        why = f"the Hub answers {status}" if status else "the Hub cannot be reached"
    cached = hub.try_to_load_from_cache(repository, _CONFIG, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    raise UsageError(f"{name} is no folder, and {why}")


def _decode_float(value: dict[str, Any]) -> Any:
    """Decode the object that transformers writes for infinity. Older releases write a bare word."""
    return float(str(value["__float__"])) if value.keys() == {"__float__"} else value


def _has_own_code(settings: dict[str, Any]) -> bool:
    nested = (each for each in settings.values() if isinstance(each, dict))
    return bool(settings.get("auto_map")) or any(map(_has_own_code, nested))


def _sanitize(settings: dict[str, Any]) -> dict[str, Any]:
    """Refuse too many layers, and drop the settings that would fetch code or weights."""
    for key, value in settings.items():
        count = _count_layers(key, value) if DEPTH.search(key) or _STAGES.search(key) else 0
        if count > MAX_LAYERS:
            raise ValueError(f"{key} is {count:,.0f}, and the limit is {MAX_LAYERS:,}")
    return {
        key: _sanitize(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not _FETCHES.search(key) or value in _BUILT_IN
    }


def _count_layers(key: str, value: object) -> float:
    """Count the layers that a setting asks for. A list has each stage's count, or else indices."""
    if isinstance(value, list):
        counts = [_count_layers(key, each) for each in value]
        return sum(counts) if _STAGES.search(key) else max(counts, default=0)
    return value if isinstance(value, int | float) else 0


def nested_configs(config: Any) -> Iterator[Any]:
    """Yield a config and the configs inside it."""
    yield config
    for each in vars(config).values():
        if hasattr(each, "model_type"):
            yield from nested_configs(each)


def model_class(config: Any) -> Any:
    """Return the class that the config names, or else the usual one for its model type."""
    from transformers.models.auto import modeling_auto

    is_headless = config.model_type == _TIMM and not config.num_labels
    tasks = () if is_headless else _TASKS
    tables = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES", {}) for task in tasks]
    tables.append(modeling_auto.MODEL_MAPPING_NAMES)
    named = (_for_model_type(name, config) for name in config.architectures or ())
    for name in [*named, *(table.get(config.model_type) for table in tables)]:
        if kind := _class_named(name):
            return kind
    raise UsageError(f"transformers has no model class for a {config.model_type} config")


def _class_named(name: Any) -> Any:
    import transformers

    kind = getattr(transformers, name[0] if isinstance(name, tuple) else name or "?", None)
    is_model = isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
    return kind if is_model else None


def _for_model_type(name: str, config: Any) -> Any:
    """Replace another model type's class by the config's own for the same task.

    A mistral config with `layer_types` is a ministral one, yet names a Mistral class.
    """
    from transformers.models.auto import modeling_auto

    kind = _class_named(name)
    if kind is None or isinstance(config, kind.config_class or object):
        return name
    tables = (each for key, each in vars(modeling_auto).items() if key.endswith("_MAPPING_NAMES"))
    tasks = (table for table in tables if name in table.values())
    own = [table[config.model_type] for table in tasks if config.model_type in table]
    return own[0] if own and name not in own else name


def meta_model(config: Any, dtype: torch.dtype) -> Any:
    kind, before = model_class(config), torch.get_default_dtype()
    made = itertools.count(1)

    def count_module(*registration: object) -> None:
        if next(made) > _MAX_MODULES:
            raise UsageError(f"the model has over {_MAX_MODULES:,} modules, which is the limit")

    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"), register_module_module_registration_hook(count_module):
            return kind(config)
    finally:
        torch.set_default_dtype(before)
