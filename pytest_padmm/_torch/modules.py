"""Queries that tell an aligned layer how it is being run or copied."""

from .private import Private

IN_FUNCTION_TRANSFORM = Private("torch._C:_are_functorch_transforms_active")
REPLICATE = Private("torch.nn:Module._replicate_for_data_parallel")
