"""Messages, as users read them."""

from typing import Any

import numpy as np

from cavity._core.arrays import Floats, whole_number
from cavity._core.job import Job
from cavity.factors.mass import normalised_logs
from cavity.inference.beliefs import Beliefs
from cavity.inference.weights import temper


class Messages:
    """The messages on every edge, by block of `model.factors`.

    Each method returns an (m, q) array for each place in the block's scope. Its rows sum to 1; with
    `log=True` they are the logarithms, which do not underflow. On a state whose belief is exactly zero, the
    message to a factor is zero, and the message to the variable has no effect on any belief.
    """

    def __init__(self, beliefs: Beliefs, limits: dict[str, Any]) -> None:
        self._beliefs, self._limits = beliefs, limits

    def to_variables(self, block: int, *, log: bool = False) -> list[Floats]:
        """ν̂_{a→i}, from each factor of a block to its variables."""
        return _present(self._log_messages(block), log)

    def to_factors(self, block: int, *, log: bool = False) -> list[Floats]:
        """ν_{i→a}, from the variables to each factor of a block."""
        messages = self._log_messages(block)
        return _present(self._beliefs.log_cavities(self._beliefs.graph.blocks[block], messages), log)

    def beliefs(self, block: int) -> Floats:
        """Each factor's weights times its incoming messages, as (m, *shape) tables that sum to 1."""
        cavities, factors = self.to_factors(block, log=True), self._beliefs.graph.blocks[block]
        factors.reserve_beliefs(Job(**self._limits))
        return self._beliefs.weighted_tables(factors, [cavity.T for cavity in cavities])

    def _log_messages(self, number: int) -> list[Floats]:
        graph = self._beliefs.graph
        block = graph.blocks[block_number(number, len(graph.blocks))]
        if (home := graph.homes[number]) is not None:
            return self._beliefs.log_messages(home[0], home[1] + np.arange(len(block)))
        if block.arity == 1:
            return [temper(np.broadcast_to(block.log_levels, (len(block), *block.shape)).T, self._beliefs.beta)]
        return [np.empty((q, 0)) for q in block.shape]


def block_number(number: int, count: int) -> int:
    if whole_number(number, "block") >= count:
        raise ValueError(f"block must be an index into model.factors, which has {count}, not {number}")
    return number


def _present(log_messages: list[Floats], log: bool) -> list[Floats]:
    logs = [np.ascontiguousarray(normalised_logs(message)[1].T) for message in log_messages]
    return logs if log else [np.exp(message) for message in logs]
