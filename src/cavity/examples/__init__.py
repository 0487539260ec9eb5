"""Small model files that ship with the package."""

from pathlib import Path

NAMES = ("pump", "ring")


def path(name: str = "pump") -> Path:
    """Find a small model that comes with cavity.

    Parameters
    ----------
    name : {"pump", "ring"}, default "pump"
        A fault-diagnosis network without loops, or a model with one loop.

    Returns
    -------
    pathlib.Path
        Its UAI file.

    Examples
    --------
    >>> path("ring").name
    'ring.uai'
    """
    if name not in NAMES:
        raise ValueError(f"name must be one of {', '.join(NAMES)}, not {name!r}")
    return Path(__file__).with_name(f"{name}.uai")
