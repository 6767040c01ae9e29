"""Keep the padding out of checkpoints.

An entry of `state_dict` has the right shape as it is. But `torch.save` would write all of its
storage, and safetensors refuses a tensor that does not fill its storage, or that has gaps between
its rows. A copy would cure both, and silently break moving averages and distributed checkpoints,
which write to a model through its entries. So only the savers that are known to just read get one.
"""

import sys
import traceback
from typing import Any

from torch import Tensor, nn

from . import storage

# Of transformers, huggingface_hub, safetensors and timm.
_READERS = {"save_pretrained", "save_model", "save_for_hf"}


def hide_padding(model: nn.Module) -> None:
    if not vars(model).get("padmm_hides_padding"):
        vars(model)["padmm_hides_padding"] = True
        model.register_state_dict_post_hook(_without_padding)


def _without_padding(model: nn.Module, entries: dict[str, Any], prefix: str, _: object) -> None:
    made: dict[Tensor, Tensor] = {}  # so that tied entries still share their memory
    for name, parameter in model.named_parameters(remove_duplicate=False):
        entry = entries.get(prefix + name)
        if storage.padded_of(parameter) is None or type(entry) is not Tensor or entry.is_meta:
            continue
        if entry.is_set_to(parameter):  # and no other hook has replaced it
            if parameter not in made:
                made[parameter] = _unpadded(entry)
            entries[prefix + name] = made[parameter].detach()


def _unpadded(entry: Tensor) -> Tensor:
    if entry.is_contiguous():
        own = entry.untyped_storage()[: entry.nbytes]
        return entry.new_empty(0).set_(own).view(entry.shape)
    return entry.contiguous() if _is_only_read() else entry


def _is_only_read() -> bool:
    """`load_model` of safetensors asks for the entries only to see which are tied."""
    return any(
        frame.f_code.co_name in _READERS
        or (frame.f_code.co_name, frame.f_globals.get("__name__"))
        == ("load_model", "safetensors.torch")
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
