"""The lowerings and settings through which one matmul gets a Triton template."""

from .compiling import TIMED_FUSION
from .private import Private, members

LOWERINGS = Private("torch._inductor.lowering:lowerings")
REGISTER_LOWERING = Private("torch._inductor.lowering:register_lowering")
HAS_TEMPLATES = Private("torch._inductor.utils:use_triton_template")
FIXED_LAYOUT = Private("torch._inductor.ir:FixedLayout")
SETTINGS = {
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "TRITON",
    TIMED_FUSION: False,  # which would put the choice off until these are undone
}
members("torch._inductor.config:", *SETTINGS)
