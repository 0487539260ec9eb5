"""Binary linear codes, classical and quantum, and their decoders.

>>> from cavity import codes
>>> hamming = codes.Code([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
>>> hamming.encode([1, 0, 1, 1])
array([1, 0, 1, 1, 0, 1, 0], dtype=uint8)
>>> codes.Decoder(hamming).decode([-2.0, -0.5, -3.0, -2.5, 1.5, -2.0, 3.0]).bits
array([1, 0, 1, 1, 0, 1, 0], dtype=uint8)
"""

from cavity.codes.code import Code
from cavity.codes.decoders.consensus.method import Consensus
from cavity.codes.decoders.decoder import Decoder
from cavity.codes.decoders.matching.method import Matching
from cavity.codes.decoders.methods import OSD, MinSum, Relay, SumProduct
from cavity.codes.decoders.results import Decoded, DecodedSyndromes
from cavity.codes.decoders.sinter_adapter import SinterDecoder, sinter_decoders
from cavity.codes.ensembles.density_evolution import threshold
from cavity.codes.ensembles.random_codes import irregular, regular
from cavity.codes.formats.code_files import read, write
from cavity.codes.formats.stim_models import from_stim
from cavity.codes.quantum.css import CSSCode, css
from cavity.codes.quantum.families import Stabilisers, bivariate_bicycle, hypergraph_product, toric
from cavity.codes.simulation.modulation import demodulate, modulate
from cavity.codes.simulation.rates import ErrorRates
from cavity.codes.simulation.run import simulate

__all__ = [
    "OSD",
    "CSSCode",
    "Code",
    "Consensus",
    "Decoded",
    "DecodedSyndromes",
    "Decoder",
    "ErrorRates",
    "Matching",
    "MinSum",
    "Relay",
    "SinterDecoder",
    "Stabilisers",
    "SumProduct",
    "bivariate_bicycle",
    "css",
    "demodulate",
    "from_stim",
    "hypergraph_product",
    "irregular",
    "modulate",
    "read",
    "regular",
    "simulate",
    "sinter_decoders",
    "threshold",
    "toric",
    "write",
]
