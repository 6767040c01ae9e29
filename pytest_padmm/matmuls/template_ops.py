"""Define copies of `mm` and `bmm` that Inductor lowers to its Triton templates.

Inductor has one switch for the templates of a whole graph. An op of its own marks a single matmul
in a way that lasts through later passes and into a backward graph, and is in the graph cache's key.
"""

import functools
from typing import Any

import torch

from .._torch import templates
from .._torch.compiling import PATCH_CONFIG

_library = torch.library.Library("padmm", "FRAGMENT")
for _name in ("mm", "bmm"):
    _library.define(f"template_{_name}(Tensor a, Tensor b) -> Tensor")
    _library.impl(f"template_{_name}", getattr(torch, _name), "CompositeExplicitAutograd")
    torch.library.register_fake(f"padmm::template_{_name}", getattr(torch, _name), lib=_library)
MM, BMM = torch.ops.padmm.template_mm.default, torch.ops.padmm.template_bmm.default


@functools.cache
def register_lowering() -> None:
    for op, plain in ((MM, torch.ops.aten.mm.default), (BMM, torch.ops.aten.bmm.default)):
        templates.REGISTER_LOWERING.get()(op, type_promotion_kind=None)(
            functools.partial(_lower, plain)
        )


def _lower(plain: object, a: Any, b: Any) -> Any:
    """Lower to a template. A CPU and a small GPU have none, and get ATen's kernel."""
    lowering = templates.LOWERINGS.get()[plain]
    with PATCH_CONFIG.get()(templates.SETTINGS):
        layout = templates.FIXED_LAYOUT.get()(a.get_device(), a.get_dtype(), [])
        if templates.HAS_TEMPLATES.get()(layout):
            return lowering(a, b)
    return lowering(a, b)
