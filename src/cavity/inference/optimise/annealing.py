"""Cooling replicas through the range of temperatures where their fate is decided."""

from collections.abc import Callable

import numpy as np

from cavity.inference.optimise.clock import Clock
from cavity.inference.optimise.replicas import Replicas

# Cooling starts where this share of the proposed moves is taken at a loss, and ends at the second.
_HOT, _COLD = 0.07, 1e-3
_PILOT_COOLING, _PILOT_STEPS = 0.8, 150
# A run is cut into at least this many calls, each at most this long.
_CALLS, _CALL_SECONDS = 100, 0.02
_MELTING_STEPS = 30
_QUENCH = np.zeros(3)


class Annealer:
    def __init__(self, replicas: Replicas, clock: Clock, tick: Callable[[], bool]) -> None:
        """Find the range by one quick cooling. `tick` is called often, and says whether to go on."""
        self.replicas, self._clock, self._tick = replicas, clock, tick
        temperature = replicas.largest
        for _ in range(_PILOT_STEPS):
            if self._sweep(np.full(1, temperature)) > 2 * _HOT or temperature > 100 * replicas.largest or not tick():
                break
            temperature *= 2
        self._melting = temperature
        repeats = int(np.clip(1e-5 / replicas.sweep_seconds, 1, 20))
        self._hot = self._cold = temperature
        for _ in range(_PILOT_STEPS):
            uphill = self._sweep(np.full(repeats, self._cold))
            self._hot = self._cold if uphill > _HOT else self._hot
            if uphill < _COLD or not tick():
                break
            self._cold *= _PILOT_COOLING if uphill < 2 * _HOT else 0.5

    def cool(self, seconds: float) -> None:
        clock, began = self._clock, self._clock.now
        sweeps = max(int(min(seconds / _CALLS, _CALL_SECONDS) / self.replicas.sweep_seconds), 1)
        # Couplings far above the others are frozen at the start of the range, and would keep their last choice.
        steps = int(np.clip(seconds / 20 / self.replicas.sweep_seconds, 0, _MELTING_STEPS))
        if steps:
            self._sweep(np.geomspace(self._melting, self._hot, steps))
        while (progress := (clock.now - began) / seconds) < 1 and self._tick():
            self._sweep(np.full(sweeps, self._hot * (self._cold / self._hot) ** progress))
        if clock.real and self.replicas.sweep_seconds > _CALL_SECONDS and not self._tick():
            self._sweep(_QUENCH[:1])
            return
        for temperature in self._cold * 0.7 ** np.arange(1, 4):
            self._sweep(np.full(1 + sweeps // 2, temperature))
        self._sweep(_QUENCH)

    def _sweep(self, temperatures: np.ndarray) -> float:
        self._clock.count(len(temperatures) * self.replicas.sweep_seconds + 2e-5)
        return self.replicas.sweep(temperatures)
