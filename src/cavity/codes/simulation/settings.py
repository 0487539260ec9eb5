"""What a simulation's checkpoint records, so that it is resumed only by the same simulation."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cavity.codes.code import Code
from cavity.codes.decoders.engine import Method
from cavity.codes.decoders.methods import Relay, SumProduct
from cavity.codes.simulation.modulation import BPSK
from cavity.codes.simulation.rates import FAULTS
from cavity.io.text.files import FilePath
from cavity.structure.gf2.rows import SparseRows

_LONGEST_HEADER = 1 << 16


def settings_of(code: Code, method: Method, channel: str, modulation: str, window: object) -> dict[str, Any]:
    """A setting that older checkpoints lack is left out wherever it has the value that they meant."""
    settings = {"job": "simulation", "code": _digest(code), "method": repr(method), "channel": channel}
    if code.observables.shape[0] and channel != FAULTS:
        # Checkpoints without this setting counted information bits.
        settings["counts of"] = "logical failures"
    if modulation != BPSK:
        settings["modulation"] = modulation
    if window is not None:
        # NumPy's integers and Python's, and lists and tuples, are spelled alike.
        settings["window"] = repr(np.asarray(window).tolist())
        settings["rounds"] = hashlib.sha256(np.asarray(code.rounds).tobytes()).hexdigest()[:16]
    return settings


def resumed_method(code: Code, checkpoint: FilePath | None) -> Method | None:
    """The default method of earlier releases, if the checkpoint was made with it."""
    # Whatever is wrong with the code or the file is reported by those who use them.
    with suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        if isinstance(code, Code) and checkpoint is not None and Path(checkpoint).is_file():
            earlier = Relay() if code.observables.shape[0] else SumProduct(schedule="layered")
            with Path(checkpoint).open("rb") as file:
                if json.loads(file.readline(_LONGEST_HEADER))["settings"]["method"] == repr(earlier):
                    return earlier
    return None


def _digest(code: Code) -> str:
    parts = (
        *code.rows,
        *SparseRows.of(code.observables),
        code.punctured,
        np.empty(0) if code.priors is None else code.priors,
    )
    return hashlib.sha256(b"".join(hashlib.sha256(part.tobytes()).digest() for part in parts)).hexdigest()[:16]
