"""What a function's compiled code does, and which names outside itself it uses."""

import ast
import dis
import hashlib
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# Types and the spelling of strings change no result.
_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "kind"}
_MUTATORS = {"add", "append", "clear", "extend", "pop", "setdefault", "update"}


class Step(NamedTuple):
    """`.key`, or `[key]` if it is an `item`."""

    key: Any
    item: bool

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.item else f".{self.key}"


class Reference(NamedTuple):
    """A use of a global or an enclosing function's variable, such as `args.sizes[0]`."""

    name: str
    enclosed: bool
    steps: tuple[Step, ...]
    written: bool


class Import(NamedTuple):
    name: str
    level: int
    members: tuple[str, ...]


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def code_digests(code: CodeType) -> list[str]:
    """Two functions do the same if they share one of these. Comments, docstrings, layout and place are left out.

    The first is of the bytecode, which is always at hand. The second is of the syntax tree, which outlives a version
    of Python, but needs a source file that still compiles to this very code.
    """
    compiled = _bytecode_digest(code)
    source = _definitions("".join(linecache.getlines(code.co_filename)))
    match source.trees.get(code.co_firstlineno):
        case [tree] if any(_bytecode_digest(twin) == compiled for twin in source.codes.get(code.co_firstlineno, ())):
            return [compiled, digest(_syntax(tree))]
    return [compiled]


def references(code: CodeType) -> Iterator[Reference]:
    for inner in nested(code):
        instructions = _instructions(inner)
        # In `cache[key] = value`, the store starts where the name does.
        stores = {_start(i) for i in instructions if i.opname in ("STORE_SUBSCR", "STORE_ATTR")}
        for at, instruction in enumerate(instructions):
            action, enclosed = instruction.opname, instruction.opname.endswith("DEREF")
            if instruction.argval in code.co_freevars if enclosed else action.endswith(("_GLOBAL", "LOAD_NAME")):
                steps = tuple(_steps(instructions, at + 1)) if action.startswith("LOAD") else ()
                mutated = bool(steps) and steps[-1].key in _MUTATORS
                written = mutated or not action.startswith("LOAD") or _start(instruction) in stores
                yield Reference(instruction.argval, enclosed, steps, written)


def imports(code: CodeType) -> Iterator[Import]:
    for inner in nested(code):
        instructions = _instructions(inner)
        for level, members, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
            if instruction.opname == "IMPORT_NAME":
                yield Import(instruction.argval, level.argval, members.argval or ())


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def _steps(instructions: list[dis.Instruction], at: int) -> Iterator[Step]:
    while not (this := instructions[at]).is_jump_target:
        if this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield Step(this.argval, item=False)
            at += 1
        elif this.opname == "LOAD_CONST" and instructions[at + 1].opname == "BINARY_SUBSCR":
            yield Step(this.argval, item=True)
            at += 2
        else:
            return


def _bytecode_digest(code: CodeType) -> str:
    # A docstring is a constant that nothing loads, and it renumbers the others.
    program = [
        (i.opname, _constant(code.co_consts[i.arg or 0]) if i.opcode in dis.hasconst else i.argrepr or i.arg)
        for i in _instructions(code)
    ]
    signature = code.co_varnames, code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return digest(sys.version_info[:2], signature, program, code.co_exceptiontable)


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return [_bytecode_digest(value)]
    if isinstance(value, frozenset):
        return sorted(digest(_constant(member)) for member in value)
    return tuple(map(_constant, value)) if isinstance(value, tuple) else value


class _Definitions(NamedTuple):
    """A file's functions, by their first line."""

    trees: dict[int, list[ast.AST]]
    codes: dict[int, list[CodeType]]


@lru_cache(maxsize=32)
def _definitions(text: str) -> _Definitions:
    found = _Definitions({}, {})
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
            compiled = compile(module, "<source>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(module):
        if isinstance(node, _DEFINITIONS):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.trees.setdefault(first, []).append(node)
    for code in nested(compiled):
        found.codes.setdefault(code.co_firstlineno, []).append(code)
    return found


def _syntax(node: Any) -> Any:
    """Unlike `ast.dump`, this leaves out the empty fields that each version of Python adds."""
    if isinstance(node, list):
        return [_syntax(part) for part in node if not (isinstance(part, ast.Expr) and _is_text(part.value))]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _IGNORED_FIELDS]
    return type(node).__name__, [(name, _syntax(value)) for name, value in fields if value not in (None, [])]


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
