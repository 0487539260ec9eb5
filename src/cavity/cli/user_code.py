"""Functions from a user's Python file."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

_MODULE = "__cavity_script__"


def load_function(target: str) -> Callable[..., Any]:
    """Run FILE.py of FILE.py:FUNCTION. Its code and its neighbours' is pickled whole, for workers that lack them."""
    import cloudpickle

    file, _, name = target.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f"name the function as FILE.py:FUNCTION, not {target!r}")
    source, folder = Path(file).read_bytes(), Path(file).resolve().parent
    script = sys.modules[_MODULE] = ModuleType(_MODULE)
    script.__file__ = os.path.abspath(file)
    sys.path.insert(0, str(folder))
    loaded_before = set(sys.modules)
    try:
        exec(compile(source, file, "exec"), vars(script))
    except (Exception, SystemExit) as error:
        raise ValueError(f"{file} failed to load: {type(error).__name__}: {error}") from error
    cloudpickle.register_pickle_by_value(script)
    for imported in set(sys.modules) - loaded_before:
        place = folder.joinpath(*imported.split("."))
        beside = (f"{place}.py", str(place / "__init__.py"))
        if not imported.startswith("cavity.") and getattr(sys.modules[imported], "__file__", None) in beside:
            cloudpickle.register_pickle_by_value(sys.modules[imported])
    function: Callable[..., Any] | None = vars(script).get(name)
    if not callable(function):
        own = [key for key, value in vars(script).items() if getattr(value, "__module__", None) == _MODULE]
        raise ValueError(f"{file} has no function {name!r}; it defines {', '.join(own) or 'none'}")
    return function


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Keep what the user's code prints out of the results, here and in the processes started meanwhile."""
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(results, 1)
        os.close(results)
