"""The passes that a kernel or a helper goes through: those of Numba's that loops over arrays need."""

import copy
import inspect
from functools import cache
from typing import Any

from numba.core import compiler, ir_utils, ssa, typed_passes, types, typing, untyped_passes
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass
from numba.core.funcdesc import PythonFunctionDescriptor
from numba.core.registry import cpu_target

from cavity._core.compiler.arguments import passed_as
from cavity._core.compiler.fingerprint import fingerprint
from cavity._core.compiler.linking import HelperLibrary, KernelLibrary
from cavity._core.compiler.lowering import LeanLower, scalar_call

# Kernels allocate nothing, so reference counting is off. Fast-math stays off: infinities carry meaning.
OPTIONS = {"nopython": True, "error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        self.state.typingctx = _remembering_context()
        self.state.targetctx = self.state.targetctx.subtarget(typing_context=self.state.typingctx)
        has_inner_functions = any(map(inspect.iscode, self.state.func_id.code.co_consts))
        passes = PassManager("cavity")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            *([untyped_passes.InlineClosureLikes] if has_inner_functions else []),
            untyped_passes.RewriteSemanticConstants,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            _SingleAssignment,
            untyped_passes.DeadBranchPrune,
            typed_passes.NopythonTypeInference,
            _StripPhis,
            typed_passes.InlineOverloads,
            _Lowering,
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]


def compile_helper(function: Any, args: tuple[Any, ...], *, inline: bool) -> Any:
    """Compile a function as far as LLVM code that kernels can call."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, OPTIONS | {"no_cpython_wrapper": True, "forceinline": inline})
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(*contexts, function, args, None, flags, {}, pipeline_class=Pipeline)


# Numba's versions of these two passes also work out every variable's lifetime, which only reference counts need.
@register_pass(mutates_CFG=True, analysis_only=False)
class _SingleAssignment(untyped_passes.ReconstructSSA):  # type: ignore[misc]
    _name = "cavity_single_assignment"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = ssa.reconstruct_ssa(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _StripPhis(typed_passes.PreLowerStripPhis):  # type: ignore[misc]
    _name = "cavity_strip_phis"

    def run_pass(self, state: Any) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lowering(LoweringPass):  # type: ignore[misc]
    _name = "cavity_lowering"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        context, is_kernel = state.targetctx, not state.flags.no_cpython_wrapper
        if is_kernel:
            # The symbol is named for what it holds, so that one name means the same code in every process.
            state.func_ir.func_id.unique_id = int(fingerprint(state.func_id.func, state.args)[:32], 16)
        description = PythonFunctionDescriptor.from_specialized_function(
            state.func_ir, state.typemap, state.return_type, state.calltypes, mangler=_symbol,
            inline=state.flags.forceinline, noalias=False, abi_tags=(),
        )  # fmt: skip
        description.argtypes = tuple(passed_as(kind, from_python=is_kernel) for kind in state.args)
        library = (KernelLibrary if is_kernel else HelperLibrary)(context.codegen(), description.qualname)
        if is_kernel:
            library.exports = (description.llvm_cpython_wrapper_name, description.env_name)
            library.enable_object_caching()
        with context.push_code_library(library):
            lower = LeanLower(context, library, description, state.func_ir, metadata=state.metadata)
            lower.lower()
            if is_kernel:
                lower.create_cpython_wrapper(release_gil=True)
        entry_point = context.get_executable(library, description, lower.env) if is_kernel else None
        description.typemap = description.calltypes = None
        state.cr = compiler.compile_result(
            typing_context=state.typingctx, target_context=context, library=library, fndesc=description,
            signature=typing.signature(state.return_type, *state.args), entry_point=entry_point,
            environment=lower.env, objectmode=False, lifted=(), metadata=state.metadata,
        )  # fmt: skip
        return False


def _symbol(name: str, _args: Any, *, abi_tags: Any, uid: int) -> str:
    """Numba's own names spell out the type of every argument, in thousands of characters."""
    return str(cpu_target.target_context.mangler(name, (), uid=uid))


@cache
def _remembering_context() -> Any:
    """Numba's typing context, but trying the rules for a function only once for the same types of arguments."""
    shared = cpu_target.typing_context
    context, known = copy.copy(shared), dict[Any, Any]()

    def resolve(function: Any, args: Any, keywords: Any) -> Any:
        if keywords or not all(isinstance(kind, types.Type) for kind in args):
            return shared.resolve_function_type(function, args, keywords)
        if (call := (function, *args)) not in known:
            known[call] = scalar_call(shared, function, args) or shared.resolve_function_type(function, args, keywords)
        return known[call]

    context.resolve_function_type = resolve
    return context
