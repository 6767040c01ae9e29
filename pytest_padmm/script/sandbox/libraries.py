"""Switch off the savers of tensors, the uploads and the experiment trackers of known libraries."""

import contextlib
import functools
import io
import os
import pickle
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...imports import after_import
from .diverted_files import DivertedFiles
from .refusals import is_upload

Note = Callable[[str, str], None]
# Each saver by its module and name. All take their file second.
_SAVERS = {
    "torch": ("save",),
    "torch.serialization": ("save",),
    "torch.jit": ("save",),
    "torch.export": ("save",),
    "safetensors.torch": ("save_file", "save_model"),
    "safetensors.numpy": ("save_file",),
}
_MOST_SAVED_BYTES = 1 << 28
_DISTRIBUTED_SAVERS = ("save", "async_save", "save_state_dict")
_HUB_UPLOADS = (
    "create_repo",
    "create_commit",
    "create_branch",
    "create_tag",
    "upload_file",
    "upload_folder",
    "upload_large_folder",
)


def tracker_settings(scratch: Path) -> dict[str, str]:
    """Return the environment variables that keep each tracker from reporting."""
    return {
        "WANDB_MODE": "disabled",
        "COMET_START_ONLINE": "0",
        "COMET_OFFLINE_DIRECTORY": str(scratch),
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": f"sqlite:///{scratch / 'mlflow.db'}",
        "TRACKIO_DIR": str(scratch / "trackio"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


@contextlib.contextmanager
def switched_off(files: DivertedFiles, note: Note) -> Iterator[None]:
    """Patch each library for good, once the script imports it."""
    patches: dict[str, Callable[..., None]] = {
        **dict.fromkeys(_SAVERS, _empty_savers),
        "torch.distributed.checkpoint": _skip_distributed_savers,
        "huggingface_hub.hf_api": _skip_hub_uploads,
        "tokenizers": functools.partial(_divert_tokenizer_files, files),
        "pyarrow": functools.partial(_divert_arrow_files, files),
        "wandb": _disable_wandb,
        **dict.fromkeys(("torch.utils.tensorboard.writer", "tensorboardX.writer"), _skip_graphs),
        **dict.fromkeys(("httpx", "httpx2"), _refuse_httpx_uploads),
    }
    with contextlib.ExitStack() as stack:
        for name, patch in patches.items():
            stack.enter_context(after_import(name, functools.partial(patch, note=note)))
        yield


def _empty_savers(module: Any, note: Note) -> None:
    """Have each saver leave an empty file, which the script may go on to rename or delete.

    `torch.save` fills a small one, which is diverted too, since scripts cache their data with it.
    """

    def emptied(real: Callable[..., Any]) -> Callable[..., Any]:
        is_torch_save = real.__module__ == "torch.serialization"

        @functools.wraps(real)
        def save(*args: Any, **kwargs: Any) -> None:
            file = args[1] if len(args) > 1 else kwargs.get("f", kwargs.get("filename"))
            if isinstance(file, (str, os.PathLike)):
                note("saving tensors to", os.path.abspath(file))
                with open(file, "wb") as diverted:
                    if is_torch_save and args and _is_small(args[0]):
                        real(args[0], diverted)
            elif hasattr(file, "getbuffer"):  # memory, through which torch also pickles storages
                real(*args, **kwargs)
            else:
                note("saving tensors to", "an open file")

        return save

    for name in _SAVERS[module.__name__]:
        if hasattr(module, name):  # torch 2.16 has no `torch.jit.save`
            setattr(module, name, emptied(getattr(module, name)))


def _is_small(saved: object) -> bool:
    import torch

    sizes = []

    class Measuring(pickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, torch.Tensor):
                return None
            sizes.append(0 if value.is_meta else value.numel() * value.itemsize)
            return len(sizes)

    try:
        Measuring(io.BytesIO()).dump(saved)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return sum(sizes) <= _MOST_SAVED_BYTES


def _divert_arrow_files(files: DivertedFiles, module: Any, note: Note) -> None:
    """Let native code find the caches that `datasets` writes beside the user's data."""
    module.memory_map = files.reading(module.memory_map)


def _divert_tokenizer_files(files: DivertedFiles, module: Any, note: Note) -> None:
    """Write through Python what this library would write from native code, and be refused."""

    def save(tokenizer: Any, path: str, pretty: bool = True) -> None:
        Path(path).write_text(tokenizer.to_str(pretty), encoding="utf-8")

    module.Tokenizer.save = save
    module.Tokenizer.from_file = files.reading(module.Tokenizer.from_file)


def _skip_distributed_savers(module: Any, note: Note) -> None:
    def skip(*args: Any, **kwargs: Any) -> Any:
        note("saving tensors to", "a distributed checkpoint")
        return _Done()

    for name in _DISTRIBUTED_SAVERS:
        setattr(module, name, skip)
        setattr(module.state_dict_saver, name, skip)


def _skip_hub_uploads(module: Any, note: Note) -> None:
    def skip(*args: Any, **kwargs: Any) -> Any:
        note("uploading to", "the Hugging Face Hub")
        return _Done(repo_id="padmm/held-back", commit_url="")

    for name in _HUB_UPLOADS:
        setattr(module.HfApi, name, skip)
        setattr(module, name, skip)


def _disable_wandb(module: Any, note: Note) -> None:
    real = module.init

    def init(*args: Any, **kwargs: Any) -> Any:
        note("uploading to", "Weights & Biases")
        return real(*args, **kwargs | {"mode": "disabled"})  # which overrules the environment

    module.init = init


def _skip_graphs(module: Any, note: Note) -> None:
    """Keep TensorBoard from tracing the model, which a simulated GPU cannot do."""

    def add_graph(*args: Any, **kwargs: Any) -> None:
        note("writing", "the model's graph for TensorBoard")

    module.SummaryWriter.add_graph = add_graph


def _refuse_httpx_uploads(module: Any, note: Note) -> None:
    def guarded(real: Callable[..., Any]) -> Callable[..., Any]:
        def send(client: Any, request: Any, **options: Any) -> Any:
            if is_upload(request.method, request.url.path):
                note("uploading to", request.url.host)
                raise PermissionError(f"padmm keeps scripts from uploading to {request.url.host}")
            return real(client, request, **options)

        return send

    for client in (module.Client, module.AsyncClient):
        client.send = guarded(client.send)


class _Done(types.SimpleNamespace):
    """The result of a call that was skipped, which may be taken for a future."""

    def done(self) -> bool:
        return True

    def result(self, timeout: float | None = None) -> None:
        return None
