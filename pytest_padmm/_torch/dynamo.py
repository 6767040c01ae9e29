"""Dynamo's frames, code caches and settings."""

from types import FrameType

import torch

from .private import Private, members

COMPILE_FRAME = Private("torch._dynamo.convert_frame:_compile")
MARK_DYNAMIC = Private("torch._dynamo:mark_dynamic")
CURRENT_FRAME = Private("torch._dynamo.symbolic_convert:InstructionTranslator.current_tx")
CURRENT_COMPILE_ID = Private("torch._guards:CompileContext.current_compile_id")
ADD_GRAPH_FINALIZER = Private("torch._dynamo.output_graph:OutputGraph.add_graph_finalizer")
COMPILED_MODULE = Private("torch._dynamo.eval_frame:OptimizedModule")
DYNAMO_ERROR = Private("torch._dynamo.exc:TorchDynamoException")
BACKEND_ERROR = Private("torch._dynamo.exc:BackendCompilerFailed")

PATCH_DYNAMO_CONFIG = Private("torch._dynamo.config:patch")
RECOMPILE_LIMIT = Private("torch._dynamo.config:recompile_limit")
DYNAMO_SETTINGS = members(
    "torch._dynamo.config:",
    *("recompile_limit", "accumulated_recompile_limit", "suppress_errors", "caching_precompile"),
)

# Which sizes were seen to vary, and so become dynamic.
SIZES_SEEN = Private("torch._dynamo.pgo:_CODE_STATE")
SIZES_OF_ONE_FRAME = Private("torch._dynamo.pgo:CodeState")
CODES_SEEN = Private("torch._dynamo.convert_frame:input_codes.seen")
CACHE_ENTRIES = Private("torch._dynamo.eval_frame:_debug_get_cache_entry_list")
RESET_CODE = Private("torch._dynamo.eval_frame:reset_code")
CONVERT_FRAME = Private("torch._dynamo.convert_frame:ConvertFrame.__call__")
CHOOSE_CALLBACK = Private("torch._dynamo.eval_frame:_callback_from_stance")
BACKEND_OF = Private("torch._dynamo.eval_frame:innermost_backend")  # of such a callback
SET_STRATEGY = Private("torch._dynamo.eval_frame:set_code_exec_strategy")
_STRATEGY = Private("torch._dynamo.types:FrameExecStrategy")
_DEFAULT_ACTION = Private("torch._dynamo.types:FrameAction.DEFAULT")
_CALL_MODULE = Private("torch.nn:Module._wrapped_call_impl")
_CALL_COMPILED = "compile_wrapper"
CALLS_MODEL = (_CALL_MODULE.name, _CALL_COMPILED)  # the names of such frames
_FUNCTION_TABLES = (
    Private("torch._dynamo.trace_rules:get_torch_obj_rule_map"),
    Private("torch._dynamo.trace_rules:get_tensor_method"),
    Private("torch._dynamo.variables.torch:TorchInGraphFunctionVariable._get_handlers"),
)
TRACE_LOG = "torch.__trace"


def switch_off_precompile_cache() -> bool:
    """Switch the cache off for the rest of the process. Return whether it was on."""
    was_on: bool = DYNAMO_SETTINGS["caching_precompile"].get()
    if was_on:
        torch._dynamo.config.caching_precompile = False
    return was_on


def build_function_tables() -> None:
    """Have Dynamo list torch's functions now, since it lists them once and would list a patch."""
    for table in _FUNCTION_TABLES:
        table.get()()


def default_strategy() -> object:
    """Return Dynamo's strategy for new code: compile it, and what it calls."""
    return _STRATEGY.get()(_DEFAULT_ACTION.get(), _DEFAULT_ACTION.get())


def is_compiled(fn: object) -> bool:
    """Return whether `fn` is a result of `torch.compile`."""
    return isinstance(fn, COMPILED_MODULE.get()) or (
        hasattr(fn, "get_compiler_config") and hasattr(fn, "_torchdynamo_orig_callable")
    )


def uncompiled(model: object) -> object:
    return getattr(model, "_orig_mod", model)


def model_called_in(frame: FrameType) -> object:
    """Return the module or the compiled function that a frame of torch's calls, or None."""
    if frame.f_code is _CALL_MODULE.get().__code__:
        return frame.f_locals["self"]
    return frame.f_locals.get("fn") if frame.f_code.co_name == _CALL_COMPILED else None
