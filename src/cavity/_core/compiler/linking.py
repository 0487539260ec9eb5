"""The LLVM side: a kernel and all that it calls become one module, which is optimised once.

Numba would optimise every helper three times and make machine code of it, and then do the same in each caller.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.runtime import rtsys


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """One function's LLVM code."""

    def add_linking_library(self, library: Any) -> None:
        # Numba's runtime counts references, which kernels do not.
        if library is not rtsys.library:
            self._linking_libraries.append(library)

    def _link_callees(self, module: Any) -> None:
        reached = [self]
        for library in reached:
            if isinstance(library, _Library):
                reached += [callee for callee in dict.fromkeys(library._linking_libraries) if callee not in reached]
        # Numba's own routines are linked only where something already refers to them, so they come last.
        for library in sorted(reached[1:], key=lambda library: not isinstance(library, _Library)):
            code = library._final_module if isinstance(library, _Library) else library._get_module_for_linking()
            module.link_in(code, preserve=True)


class KernelLibrary(_Library):
    # The symbols that Numba looks up from outside: the entry from Python, and the environment.
    exports: tuple[str, ...] = ()

    def _optimize_functions(self, module: Any) -> None:
        """Leave everything until the helpers are in."""

    def finalize(self) -> None:
        self._codegen._check_llvm_bugs()
        self._link_callees(module := self._final_module)
        # Numba numbers functions in the order that one process meets them. Were those names visible, code that
        # two processes had cached could take each other's functions.
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in self.exports:
                symbol.linkage = "internal"
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(module, builder)
        self._finalize_final_module()

    def _get_module_for_linking(self) -> Any:
        """Numba saves this beside the machine code. Nothing links to a kernel, so only its entry's name is needed."""
        return llvm.parse_assembly(f'define void @"{self.exports[0]}"() {{ ret void }}')


class HelperLibrary(_Library):
    def _optimize_functions(self, module: Any) -> None:
        # Simplifying a helper here saves doing so in each of its callers.
        for function in module.functions:
            if not function.is_declaration:
                builder = self._codegen._pass_builder()
                builder.getFunctionPassManager().run(function, builder)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """The code for an ordinary Numba function that calls this helper."""
        self._link_callees(module := self._final_module.clone())
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        return module
