"""What a classifier returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Decision:
    """A label as the examples give it, or a list of them, and how likely it is to be right."""

    #: None if the chain abstains.
    label: Any
    #: The probability of the likeliest label, or that the likeliest set is right as a whole.
    confidence: float
    #: Every label's probability, the likeliest first.
    probabilities: dict[Any, float]
    #: False if the model was not asked, or refused to answer.
    used_model: bool
    #: Only where the answer is a set of labels.
    likeliest_set: list[Any] | None = field(default=None, repr=False)

    @property
    def likeliest(self) -> Any:
        """The likeliest label or set, even if the chain abstains."""
        return next(iter(self.probabilities)) if self.likeliest_set is None else self.likeliest_set
