"""What a classifier returns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Decision:
    """A label as the examples give it, and how likely it is to be right."""

    #: None if the chain abstains.
    label: Any
    #: The probability of the likeliest label.
    confidence: float
    #: Every label's probability, the likeliest first.
    probabilities: dict[Any, float]
    used_model: bool

    @property
    def likeliest(self) -> Any:
        """The likeliest label, even if the chain abstains."""
        return next(iter(self.probabilities))
