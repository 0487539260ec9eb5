"""Digests of a function and of everything that it can reach, which are the same in any process."""

import copyreg
import hashlib
import os
import pickle
import re
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from inspect import unwrap
from io import BytesIO, IOBase
from pathlib import Path, PurePath
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from cavity.parallel.bytecode import Import, Reference, code_digests, digest, imports, nested, references

# Each part of a function by the name that leads to it, with its digests. It has none if it cannot be inspected.
Parts = dict[str, list[str]]

_PLAIN = {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range}
_LOCKS = {type(threading.Lock()), type(threading.RLock())}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# These reach names that the code does not spell out.
_DYNAMIC = {"eval", "exec", "globals", "__import__"}
_READER = re.compile(r"open|(read|load)(txt|mat|_\w+)?|(gen)?from(txt|file)|imread|memmap|connect")
_WRITING = {"w", "wb", "a", "ab"}
_LARGEST_FILE_READ, _MOST_WALKED = 1 << 26, 100


@dataclass
class Fingerprint:
    """`volatile` names the parts that the code itself writes to, such as caches and counters.

    `modules` are those of the user's that the parts came from.
    """

    parts: Parts = field(default_factory=dict)
    volatile: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)


def fingerprint(function: Callable[..., Any]) -> Fingerprint:
    """Follow the user's own code through its globals, closures, defaults, helpers and objects.

    An installed library's functions and classes count by their names, so that an upgrade does not cost a run.
    """
    walk = _Walk(function)
    walk.part("the function", function)
    return walk.found


def differences(old: Parts, new: Parts) -> list[str]:
    """The names of the parts that have come, gone or changed."""
    return [
        name
        for name in new | old
        if name not in old or name not in new or (old[name] != new[name] and not set(old[name]) & set(new[name]))
    ]


class _Walk:
    def __init__(self, function: Any) -> None:
        self.found, self._name = Fingerprint(), ""
        self._uses = Counter[str]()
        # Holding each object keeps its id from being used again.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._named: dict[tuple[str, int], tuple[Any, str]] = {}
        while isinstance(function, partial):
            function = function.func
        # The package that the function comes from is the user's, even if it is installed.
        self._own_package = _package(getattr(function, "__module__", None) or "")
        script = getattr(unwrap(function), "__globals__", {}).get("__file__")
        self._home = str(Path(script).resolve().parent) if script else os.getcwd()

    def part(self, name: str, value: Any) -> str:
        """Record a value under a name of its own, and return that name."""
        if (key := (name, id(value))) not in self._named:
            outer, self._name = self._name, self._reserve(name)
            self._named[key] = value, self._name
            try:
                self.found.parts[self._name] = [self._digest(value, outermost=True)]
            except Exception:
                # Pickling's hooks run foreign code, which may raise anything.
                self._reserve(f"the inside of {self._name}")
            finally:
                self._name = outer
        return self._named[key][1]

    def _reserve(self, name: str) -> str:
        self._uses[name] += 1
        if self._uses[name] > 1:
            name = f"{name} ({self._uses[name]})"
        self.found.parts[name] = []
        return name

    def _digest(self, value: Any, *, outermost: bool = False) -> str:
        if isinstance(value, str | PurePath):
            # A script may move together with its folder.
            place = str(value).removeprefix(self._home)
            return digest(isinstance(value, str), place, place == str(value), outermost and self._file(str(value)))
        if type(value) in _PLAIN:
            return digest(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"a cycle in {self._name}"
            try:
                contents = self._contents(value, outermost)
            except (TypeError, RecursionError):
                # What stands beside such a value in a list or an object still counts.
                contents = self._reserve(f"the {type(value).__name__} in {self._name}")
            self._seen[id(value)] = value, digest(contents)
        return self._seen[id(value)][1]

    def _each(self, values: Iterable[Any]) -> str:
        values = list(values)
        return digest(values if set(map(type, values)) <= _PLAIN else list(map(self._digest, values)))

    def _contents(self, value: Any, outermost: bool) -> Any:
        kind = type(value)
        if kind in (list, tuple, dict) and len(value) > _MOST_WALKED and (plain := _PlainPickler.digest(value)):
            return plain
        if kind in (list, tuple):
            return kind.__name__, self._each(value)
        if kind in (dict, MappingProxyType):
            return "dict", self._each(value), self._each(value.values())
        if isinstance(value, set | frozenset):
            return "set", sorted(map(self._digest, value))
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return str(value.dtype), value.shape, self._array(np.ascontiguousarray(value))
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return "method", self._digest(value.__func__), self._digest(value.__self__, outermost=outermost)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if kind is partial:
            keywords = [self.part(name, given) for name, given in sorted(value.keywords.items())]
            arguments = [self.part(f"argument {n} of {self._name}", given) for n, given in enumerate(value.args, 1)]
            return "partial", self._digest(value.func, outermost=outermost), arguments, keywords
        if isinstance(value, property):
            return "property", self._digest(value.fget)
        if isinstance(value, cached_property):
            return "property", self._digest(value.func)
        # Numba's dispatchers pickle with a random number.
        if isinstance(value, staticmethod | classmethod) or (
            _package(kind.__module__) == "numba" and hasattr(value, "py_func")
        ):
            return kind.__name__, self._digest(value.__wrapped__)
        # Locks and logs hold no parameters, and the environment counts by the variables that the code names.
        if (
            kind in _LOCKS
            or value is os.environ
            or (isinstance(value, IOBase) and (value.closed or not value.readable()))
        ):
            return kind.__name__
        return self._object(value, outermost)

    def _array(self, array: np.ndarray[Any, Any]) -> str:
        # Pointers, and the padding of long doubles and of records, differ between processes.
        if array.dtype.kind in "OVT" or array.dtype.char in "gG":
            return self._each(array.ravel().astype(str if array.dtype.char in "gG" else object))
        return hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest()

    def _object(self, value: Any, outermost: bool) -> Any:
        """What pickle would save of it, less its cached properties."""
        kind = type(value)
        reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            if reduced.endswith("(vectorized)"):
                raise TypeError("numpy.frompyfunc does not show its function")
            wrapped = getattr(value, "__wrapped__", None)
            return _package(getattr(value, "__module__", None) or ""), reduced, self._digest(wrapped)
        build, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        if type(state) is dict:
            state = {k: v for k, v in state.items() if not isinstance(getattr(kind, str(k), None), cached_property)}
            state.pop("__doc__", None)
            if outermost and self._is_own(kind.__module__):
                for name in sorted(state):
                    self.part(f"{self._name}.{name}", state[name])
                state = None
        return self._each([kind, build, arguments, state, list(items or ()), list(pairs or ())])

    def _function(self, function: FunctionType) -> Any:
        code, scope = function.__code__, function.__globals__
        cells = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                cells[name] = cell.cell_contents
        if not self._is_own(scope.get("__name__") or "", scope.get("__file__")):
            # A library's decorator or factory holds the user's function or parameters in its closure.
            published = getattr(sys.modules.get(function.__module__), function.__qualname__, None) is function
            if published and not self._is_own(function.__module__):
                return _package(function.__module__), function.__qualname__
            return code.co_qualname, self._digest(cells), self._each(function.__defaults__ or ())
        own = self._name
        self.found.modules.add(scope.get("__name__") or "")
        self.found.parts[label := self._reserve(f"the code of {own}")] = code_digests(code)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        names = [self.part(name, value) for name, value in (*defaults, *(function.__kwdefaults__ or {}).items())]
        for name, value in sorted(vars(function).items()):
            self.part(f"{own}.{name}", value)
        for reference in sorted(set(references(code)), key=str):
            if reference.name in (known := cells if reference.enclosed else scope):
                if reference.name != "__file__":
                    names.append(self._follow(reference, known[reference.name]))
            elif reference.name in _DYNAMIC:
                self._reserve(f"what {reference.name} reaches in {own}")
        for statement in imports(code):
            self._import(statement, scope)
        self._surroundings(function)
        return label, sorted(set(names))

    def _follow(self, reference: Reference, value: Any) -> str:
        """Record just the attribute or item that is used, so that `args.beta` does not depend on `args.instances`."""
        name = reference.name
        for step in reference.steps:
            if step.item:
                members = value if type(value) is dict else {}
            elif isinstance(value, ModuleType):
                # A library fills its namespace as it loads, and only the command line in it is the user's.
                followed = self._is_own(value.__name__) or (value is sys and step.key == "argv")
                members = vars(value) if followed else {}
                self.found.modules.update([value.__name__] * followed)
            else:
                members = {} if hasattr(type(value), step.key) or callable(value) else getattr(value, "__dict__", {})
            if step.key not in members:
                break
            name, value = f"{name}{step}", members[step.key]
        if value is sys.argv and reference.steps[-1:] and isinstance(place := reference.steps[-1].key, int):
            name, value = f"{name}[{place}]", value[place:][:1]
        name = self.part(name, value)
        if reference.written:
            self.found.volatile.add(name)
        return name

    def _import(self, statement: Import, scope: dict[str, Any]) -> None:
        # An import that fails here fails in the function too, where it is reported or handled.
        with suppress(Exception):
            package = _package(statement.name)
            if statement.level or ((spec := find_spec(package)) and self._is_own(package, spec.origin)):
                __import__(statement.name, scope, None, statement.members, statement.level)
                name = "." * statement.level + statement.name
                self.part(name, import_module(name, scope.get("__package__")))

    def _surroundings(self, function: FunctionType) -> None:
        """The files and environment variables that the code names. One that reads others cannot be inspected."""
        codes, known = list(nested(function.__code__)), len(self.found.parts)
        texts = {text for code in codes for text in code.co_consts if isinstance(text, str)}
        names = {name for code in codes for name in code.co_names} - ({"open"} if texts & _WRITING else set())
        environment = any(
            name in ("environ", "getenv") or function.__globals__.get(name) is os.environ for name in names
        )
        for text in sorted(texts):
            if contents := self._file(text):
                self.found.parts[f"the file {text}"] = [digest(contents)]
            if environment and text.isidentifier() and text in os.environ:
                self.part(f"${text}", os.environ[text])
        if len(self.found.parts) == known and (environment or any(map(_READER.fullmatch, names))):
            self._reserve(f"what {self._name} reads")

    def _file(self, name: str) -> list[str]:
        """The contents of the files that a string may name, in the working folder or beside the script."""
        return sorted({contents for folder in ("", self._home) if (contents := _file_digest(Path(folder, name)))})

    def _class(self, kind: type) -> Any:
        if not self._is_own(kind.__module__):
            return _package(kind.__module__), kind.__qualname__
        for name, member in sorted(vars(kind).items()):
            if not _is_bookkeeping(name, member):
                self.part(f"{kind.__name__}.{name}", member)
        for name, member in getattr(kind, "__dataclass_fields__", {}).items():
            self.part(f"the default of {kind.__name__}.{name}", (member.default, member.default_factory))
        return kind.__name__, self._each(kind.__bases__)

    def _module(self, module: ModuleType) -> str:
        if self._is_own(module.__name__, vars(module).get("__file__")):
            self.found.modules.add(module.__name__)
            for name, member in sorted(vars(module).items()):
                if not name.startswith("__"):
                    self.part(f"{module.__name__}.{name}", member)
        return module.__name__

    def _is_own(self, module: str, file: str | None = None) -> bool:
        package = _package(module)
        file = file or getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        if package == "cavity":
            return False
        if file in (None, "built-in", "frozen"):
            return package not in sys.stdlib_module_names
        if _LIBRARY_FOLDERS & set(PurePath(str(file)).parts):
            return package == self._own_package != "numba"
        return not str(file).startswith(_STANDARD_LIBRARY)


class _PlainPickler(pickle.Pickler):
    """Goes through nested numbers and strings, such as a large graph's, much faster than the walk does."""

    _KINDS = frozenset({type(None), bool, int, float, str, list, tuple, dict})

    @classmethod
    def digest(cls, value: Any) -> str | None:
        pickler = cls(pickled := BytesIO(), protocol=4)
        # Without the memo, the bytes do not depend on which equal values are one object.
        pickler.fast = True
        with suppress(pickle.PicklingError, ValueError, RecursionError):
            pickler.dump(value)
            return hashlib.sha256(pickled.getbuffer()).hexdigest()
        return None

    def persistent_id(self, value: Any) -> None:
        if type(value) not in self._KINDS:
            raise pickle.PicklingError


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_bookkeeping(name: str, member: Any) -> bool:
    """What Python adds to a class, the methods of a dataclass included, varies with its version and with use."""
    if name == "_abc_impl" or isinstance(member, MemberDescriptorType):
        return True
    if not (name.startswith("__") and name.endswith("__")):
        return False
    if not isinstance(function := unwrap(member), FunctionType):
        return not callable(member)
    return function.__code__.co_qualname.startswith("__create_fn__") or function.__module__ in sys.stdlib_module_names


def _file_digest(path: Path) -> str | None:
    """A very large file counts by its size and date."""
    with suppress(OSError, ValueError):
        if path.is_file():
            if (status := path.stat()).st_size > _LARGEST_FILE_READ:
                return digest(status.st_size, status.st_mtime_ns)
            return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    return None
