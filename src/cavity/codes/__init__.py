"""Binary linear codes, classical and quantum, and their decoders.

>>> from cavity import codes
>>> hamming = codes.Code([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
>>> hamming.encode([1, 0, 1, 1])
array([1, 0, 1, 1, 0, 1, 0], dtype=uint8)
>>> codes.Decoder(hamming).decode([-2.0, -0.5, -3.0, -2.5, 1.5, -2.0, 3.0]).bits
array([1, 0, 1, 1, 0, 1, 0], dtype=uint8)
"""

from cavity.codes.code import Code
from cavity.codes.decoder import Decoded, DecodedSyndromes, Decoder
from cavity.codes.density_evolution import threshold
from cavity.codes.ensembles import irregular, regular
from cavity.codes.formats import read, write
from cavity.codes.methods import OSD, MinSum, Relay, SumProduct
from cavity.codes.rates import ErrorRates
from cavity.codes.simulation import simulate
from cavity.codes.sinter_adapter import SinterDecoder, sinter_decoders
from cavity.codes.stim_models import from_stim

__all__ = [
    "OSD",
    "Code",
    "Decoded",
    "DecodedSyndromes",
    "Decoder",
    "ErrorRates",
    "MinSum",
    "Relay",
    "SinterDecoder",
    "SumProduct",
    "from_stim",
    "irregular",
    "read",
    "regular",
    "simulate",
    "sinter_decoders",
    "threshold",
    "write",
]
