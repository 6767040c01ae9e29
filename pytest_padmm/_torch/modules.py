"""What an aligned layer has to know about the way in which it is being run or converted."""

from .private import Private

# `to`, `half`, `to_empty` and the like all go through it, and an aligned layer overrides it.
CONVERT = Private("torch.nn:Module._apply")
IN_FUNCTION_TRANSFORM = Private("torch._C:_are_functorch_transforms_active")
# Has Dynamo pass a function by, at no cost for each call, which `torch.compiler.disable` has.
SKIP_CODE = Private("torch._dynamo.eval_frame:skip_code")
