"""The `classifier` section of a recipe: what the user chose, and what fitting found."""

from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

#: A prompt that has this variable is given the labels to choose from, joined by commas.
CANDIDATES = "candidate_labels"

TargetKind = Literal["label", "label_set"]


class SetWeights(BaseModel, frozen=True, extra="forbid"):
    """A set's logit is the sum of its labels' logits, plus the bias of its size."""

    size_bias: dict[int, float] = Field(min_length=1)
    #: The slope and intercept that take the likeliest set's log-odds to its confidence.
    platt: tuple[float, float] = (1.0, 0.0)


class Weights(BaseModel, frozen=True, extra="forbid"):
    """A label's logit is its bias plus the weighted sum of its scores in each signal."""

    signals: dict[str, float]
    bias: dict[str, float]
    sets: SetWeights | None = None


class FittedModel(BaseModel, frozen=True, extra="forbid"):
    """The model that a classifier was calibrated on."""

    name: str
    #: A hash of the backend's identity, if it has one.
    fingerprint: str | None = None


class Calibration(BaseModel, frozen=True, extra="forbid"):
    examples_alone: Weights
    with_model: Weights | None = None
    model: FittedModel | None = None
    #: The file of vectors and held-out predictions, relative to the recipe's folder.
    arrays: str


class ClassifierSettings(BaseModel, frozen=True, extra="forbid"):
    """Makes a recipe a classifier. The options are those of `classification_chain`."""

    input_keys: tuple[str, ...] = Field(min_length=1)
    target: str
    kind: TargetKind = "label"
    #: What joins the labels of a set that is given as text. Fitting finds it.
    separator: str | None = Field(default=None, min_length=1)
    #: A name for `init_embeddings`.
    embeddings: str | None = None
    #: Which examples the prompt shows. `auto` is `fixed` for a local model and `nearest` for a
    #: hosted one; `selection` leaves it to the recipe's selector, and `prompt` to the user's own.
    shots: Literal["auto", "fixed", "nearest", "selection", "prompt"] = "auto"
    max_calls: PositiveInt | None = None
    skip_sure: bool | None = None
    accuracy: float | None = Field(default=None, gt=0, lt=1)
    seed: int = 0
    #: None until it is fitted.
    calibration: Calibration | None = None
