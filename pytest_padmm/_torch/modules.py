"""Queries that tell an aligned layer how it is being run."""

from .private import Private

IN_FUNCTION_TRANSFORM = Private("torch._C:_are_functorch_transforms_active")
