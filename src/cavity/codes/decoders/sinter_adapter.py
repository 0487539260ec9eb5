"""Our decoders as sinter calls them. sinter goes by method names, so this module need not import it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cavity._core.budget import ranges
from cavity.codes.decoders.decoder import Decoder
from cavity.codes.decoders.default import require_method
from cavity.codes.decoders.engine import Method
from cavity.codes.decoders.methods import OSD, Relay
from cavity.codes.decoders.windows import Window
from cavity.codes.formats.stim_models import from_stim
from cavity.structure.gf2.rows import Bits

# Shots are unpacked and decoded in batches of about this many bytes, but enough to fill the lanes.
_BYTES_AT_A_TIME, _FEWEST_SHOTS = 1 << 26, 64


def sinter_decoders() -> dict[str, "SinterDecoder"]:
    """The decoders to give sinter.

    Pass them as `custom_decoders=`, or use `--custom_decoders_module_function cavity.codes:sinter_decoders`.

    Returns
    -------
    dict
        A `SinterDecoder` for each name that sinter's `decoders` can then use.
    """
    return {"cavity": SinterDecoder(), "cavity-osd": SinterDecoder(OSD()), "cavity-relay": SinterDecoder(Relay())}


@dataclass(frozen=True)
class SinterDecoder:
    """A decoder for sinter. It uses one thread, since sinter starts a process for each core.

    Parameters
    ----------
    method : SumProduct, MinSum, OSD, Relay, Matching or Consensus, optional
        How to decode. The default is that of `Decoder`, chosen for each circuit.
    window : int or (int, int), optional
        As for `Decoder`.
    """

    method: Method | None = None
    window: Window | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_method(self.method)

    def decode_via_files(self, **files: Any) -> None:
        """Decode from file to file, as `sinter.predict_observables` asks.

        Parameters
        ----------
        **files
            sinter's own arguments. Its version of this method does the work, through `compile_decoder_for_dem`.
        """
        import sinter

        sinter.Decoder.decode_via_files(self, **files)

    def compile_decoder_for_dem(self, *, dem: Any) -> "CompiledSinterDecoder":
        """Get ready for one error model. sinter calls this.

        Parameters
        ----------
        dem : stim.DetectorErrorModel
            The faults and their effects.

        Returns
        -------
        CompiledSinterDecoder
            An object with the `decode_shots_bit_packed` that sinter expects.
        """
        return CompiledSinterDecoder(Decoder(from_stim(dem), self.method, threads=1, window=self.window))


@dataclass(frozen=True)
class CompiledSinterDecoder:
    decoder: Decoder

    def decode_shots_bit_packed(self, *, bit_packed_detection_event_data: Bits) -> Bits:
        """Predict each shot's observables. Bit k of a row is bit k % 8 of its byte k // 8, in and out."""
        code, shots = self.decoder.code, np.asarray(bit_packed_detection_event_data)
        width = -(-code.checks // 8)
        if shots.dtype != np.uint8 or shots.shape[1:] != (width,):
            given = f"{shots.dtype} of shape {shots.shape}"
            raise ValueError(f"bit_packed_detection_event_data must be uint8 of shape (shots, {width}), not {given}")
        observables = code.observables.shape[0]
        predicted = np.empty((len(shots), -(-observables // 8)), dtype=np.uint8)
        step = max(_BYTES_AT_A_TIME // (code.n + code.checks + observables + 32), _FEWEST_SHOTS)
        for start, stop in ranges(len(shots), step):
            syndromes = np.unpackbits(shots[start:stop], axis=1, count=code.checks, bitorder="little")
            flipped = self.decoder.decode_syndromes(syndromes, keep_llrs=False).observables
            predicted[start:stop] = np.packbits(flipped, axis=1, bitorder="little")
        return predicted
