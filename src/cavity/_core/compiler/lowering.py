"""From Numba's typed statements to LLVM's instructions, in few of them.

Numba keeps each variable in memory, and copies an array's seven fields whenever it is indexed or passed on. LLVM takes
all of that out again, and writing it and taking it out would be most of the time that compiling takes. The statements
that kernels are made of are therefore lowered here, with the same meaning. All others are left to Numba.
"""

import operator
from collections import defaultdict
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, ir, types, typing
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.lowering import Lower

from cavity._core.compiler.arguments import Address

_SIGNED_RANGES = (types.range_state32_type, types.range_state64_type)


def scalar_call(context: Any, function: Any, args: Any) -> Any:
    """The signature of `min` or `max` of two numbers, for which Numba would compile a function. Otherwise None."""
    numbers = len(args) == 2 and all(isinstance(kind, types.Integer | types.Float) for kind in args)
    if not numbers or getattr(function, "typing_key", None) not in (min, max):
        return None
    common = context.unify_types(*map(types.unliteral, args))
    return typing.signature(common, common, common)


class LeanLower(Lower):  # type: ignore[misc]
    def init(self) -> None:
        blocks = self.func_ir.blocks
        dominators = compute_cfg_from_blocks(blocks).dominators()
        self._registers, self._values = _assigned_once(blocks, dominators), dict[str, Any]()
        self._singly_assigned_vars, self._blk_local_varmap = set[str](), dict[str, Any]()
        # For each block that ends a turn of a loop, the loop's first block.
        self._headers = {
            id(block): target
            for label, block in blocks.items()
            for target in block.terminator.get_targets()
            if target in dominators.get(label, ())
        }
        self._hints = {header: _rolled_loop(self.module) for header in sorted(set(self._headers.values()))}

    def extract_function_arguments(self) -> None:
        given = zip(self.fndesc.argtypes, super().extract_function_arguments(), strict=True)
        self.fnargs = [self.builder.load(value) if isinstance(kind, Address) else value for kind, value in given]

    def lower_block(self, block: Any) -> None:
        for statement in block.body:
            self.loc = statement.loc
            self.debuginfo.mark_location(self.builder, self.loc.line)
            if isinstance(statement, ir.Assign):
                self.storevar(self.lower_assign(self.typeof(statement.target.name), statement), statement.target.name)
            else:
                self.lower_inst(statement)
        if id(block) in self._headers:
            self.builder.block.terminator.set_metadata("llvm.loop", self._hints[self._headers[id(block)]])

    def loadvar(self, name: str) -> Any:
        return self._values[name] if name in self._registers else self.builder.load(self.getvar(name))

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._registers:
            self._values[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_expr(self, result: Any, expr: Any) -> Any:
        lean = getattr(self, f"_lean_{expr.op}", None)
        value = None if lean is None else lean(result, expr)
        return super().lower_expr(result, expr) if value is None else value

    def lower_binop(self, result: Any, expr: Any, function: Any) -> Any:
        # Numba first looks for three rules that take a constant operand. Only powers have one.
        if function in (operator.pow, operator.ipow):
            return super().lower_binop(result, expr, function)
        signature = self.fndesc.calltypes[expr]
        operands = tuple(map(self._cast_var, (expr.lhs, expr.rhs), signature.args))
        value = self._rule(function, signature.args)(self.builder, operands)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def _rule(self, function: Any, args: tuple[Any, ...]) -> Any:
        kind = self.context.typing_context.resolve_value_type(function)
        return self.context.get_function(kind, self.context.typing_context.resolve_function_type(kind, args, {}))

    def _lower_call_normal(self, function: Any, expr: Any, signature: Any) -> Any:
        if scalar_call(self.context.typing_context, function, signature.args) is None:
            return super()._lower_call_normal(function, expr, signature)
        first, second = self.fold_call_args(function, signature, expr.args, expr.vararg, ())
        # As in Python, the first wins a tie, and a comparison with NaN.
        beats = self._rule(operator.lt if function.typing_key is min else operator.gt, signature.args)
        return self.builder.select(beats(self.builder, (second, first)), second, first)

    # Arrays

    def lower_getitem(self, result: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if (address := self._address(array, index)) is None:
            return super().lower_getitem(result, expr, array, index, signature)
        element = self.typeof(array.name).dtype
        value = self.context.unpack_value(self.builder, element, address)
        return self.context.cast(self.builder, value, element, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (address := self._address(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        element, given = self.typeof(array.name).dtype, signature.args[2]
        stored = self.context.cast(self.builder, self._cast_var(value, given), given, element)
        return self.context.pack_value(self.builder, element, stored, address)

    def _address(self, array: Any, index: Any) -> Any:
        """The address of one element of a contiguous array, or None for any other indexing."""
        kind, given, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(given, types.BaseTuple)
        axes = list(given) if is_tuple else [given]
        plain = isinstance(kind, types.Array) and kind.layout == "C" and kind.aligned and 0 < len(axes) == kind.ndim
        if self.context.enable_boundscheck or not plain or not all(isinstance(axis, types.Integer) for axis in axes):
            return None
        value, shape, offset = self.loadvar(index.name), self._field(array, "shape"), None
        for number, axis in enumerate(axes):
            at = self.context.cast(builder, self._part(value, number) if is_tuple else value, axis, types.intp)
            length = self._part(shape, number)
            if axis.signed:
                at = builder.select(builder.icmp_signed("<", at, at.type(0)), builder.add(at, length), at)
            offset = at if offset is None else builder.add(builder.mul(offset, length), at)
        return builder.gep(self._field(array, "data"), [offset])

    # Loops. A range is (start, stop, step), and its iterator (address of the next value, stop, step, address of the
    # number of values left).

    def _lean_call(self, result: Any, expr: Any) -> Any:
        function = getattr(self.typeof(expr.func.name), "typing_key", None)
        if function is range and result in _SIGNED_RANGES and expr.vararg is None:
            given = [self._cast_var(arg, result.dtype) for arg in expr.args]
            bounds = given if len(given) > 1 else [given[0].type(0), *given]
            return self._structure(result, [*bounds, given[0].type(1)][:3])
        if function is len and result == types.intp and expr.vararg is None:
            is_array = isinstance(self.typeof(expr.args[0].name), types.Array)
            return self._part(self._field(expr.args[0], "shape"), 0) if is_array else None
        return None

    def _lean_getiter(self, result: Any, expr: Any) -> Any:
        if (kind := self.typeof(expr.value.name)) not in _SIGNED_RANGES or result != kind.iterator_type:
            return None
        start, stop, step = (self._field(expr.value, name) for name in ("start", "stop", "step"))
        if not (isinstance(step, llvm.Constant) and step.constant in (1, -1)):
            return None
        count = self.builder.sub(stop, start) if step.constant == 1 else self.builder.sub(start, stop)
        following, left = (cgutils.alloca_once(self.builder, step.type) for _ in range(2))
        self.builder.store(start, following)
        self.builder.store(self.builder.select(self._is_positive(count), count, count.type(0)), left)
        return self._structure(result, [following, stop, step, left])

    def _lean_iternext(self, result: Any, expr: Any) -> Any:
        kind = self.typeof(expr.value.name)
        if not isinstance(kind, types.RangeIteratorType) or result.first_type != kind.yield_type:
            return None
        builder, (following, step, left) = self.builder, (self._field(expr.value, n) for n in ("iter", "step", "count"))
        value, count = builder.load(following), builder.load(left)
        with builder.if_then(valid := self._is_positive(count)):
            builder.store(builder.sub(count, count.type(1), flags=["nsw"]), left)
            builder.store(builder.add(value, step), following)
        return self._structure(result, [value, valid])

    def _lean_pair_first(self, _result: Any, expr: Any) -> Any:
        return self._field(expr.value, "first")

    def _lean_pair_second(self, _result: Any, expr: Any) -> Any:
        return self._field(expr.value, "second")

    def _is_positive(self, value: Any) -> Any:
        return self.builder.icmp_signed(">", value, value.type(0))

    # Structures

    def _structure(self, kind: Any, parts: list[Any]) -> Any:
        return cgutils.make_anonymous_struct(self.builder, parts, self.context.get_value_type(kind))

    def _field(self, variable: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(variable.name)]
        return self._part(self.loadvar(variable.name), model.get_field_position(name))

    def _part(self, whole: Any, position: int) -> Any:
        while isinstance(whole, llvm.InsertValue) and len(whole.indices) == 1:
            if whole.indices[0] == position:
                return whole.value
            whole = whole.aggregate
        return self.builder.extract_value(whole, position)


def _rolled_loop(module: Any) -> Any:
    """Tell LLVM not to unroll a loop of unknown length. Ours are short, or vectorised, and the copies gain nothing."""
    hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
    loop = llvm.MDValue(module, [hint], name=str(len(module.metadata)))
    # LLVM knows a loop's hints by their first entry, which refers to themselves.
    loop.operands = (loop, hint)
    return loop


def _assigned_once(blocks: dict[int, Any], dominators: dict[int, set[int]]) -> set[str]:
    """The variables that need no place in memory: their one assignment is run, and lowered, before every use."""
    homes, uses, early = defaultdict[str, list[int]](list), defaultdict[str, set[int]](set), set[str]()
    for label, block in sorted(blocks.items()):
        for statement in block.body:
            assigns = isinstance(statement, ir.Assign)
            source = statement.value if assigns else statement
            read = source.list_vars() if isinstance(source, ir.Inst) else [source] * isinstance(source, ir.Var)
            for variable in read:
                uses[variable.name].add(label)
                if variable.name not in homes:
                    early.add(variable.name)
            if assigns:
                homes[statement.target.name].append(label)
    return {
        name
        for name, (home, *others) in homes.items()
        if not others and name not in early and all(home in dominators.get(label, ()) for label in uses[name])
    }
