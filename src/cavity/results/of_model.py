"""What the results that speak of a model's variables share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cavity.inference.beliefs import Beliefs
from cavity.models.conditions import Conditions
from cavity.models.model import Model
from cavity.results.messages import Messages

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OfModel:
    model: Model
    conditions: Conditions
    beliefs: Beliefs | None = None
    limits: dict[str, Any] = field(default_factory=dict)

    @property
    def messages(self) -> Messages:
        """The messages on the model's own factor graph."""
        if self.beliefs is None or self.beliefs.graph.blocks != self.model.factors:
            raise ValueError("this answer has no messages on the model's own graph; use method=BP()")
        return Messages(self.beliefs, self.limits)


def state_labels(model: Model) -> Iterator[tuple[Any, Any]]:
    return ((variable, state) for i, variable in enumerate(model.variables) for state in model.states_at(i))
