"""The classifier's own prompt, and which examples it shows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ensprompt_chains.answers.label_sets import joined
from ensprompt_chains.classification.label_sets import LabelSet
from ensprompt_chains.classification.rows import Row, shuffled, stratified
from ensprompt_chains.classification.settings import CANDIDATES, TargetKind
from ensprompt_chains.prompts.layout import Layout, as_variables, cue_for, variable_for
from ensprompt_chains.prompts.stock import literal

_MAX_FIXED_SHOTS = 16
_MAX_FIXED_CHARACTERS = 3000


def default_layout(
    input_keys: Sequence[str], target: str, instruction: str | None, kind: TargetKind = "label"
) -> Layout:
    """A `Field: value` line for each field, under the user's instruction or a list of labels."""
    lines = [f"{cue_for(key)} {{{variable_for(key)}}}" for key in (*input_keys, target)]
    how_many = "one" if kind == "label" else "all that apply"
    listing = f"Read the input and answer with {how_many} of: {{{CANDIDATES}}}."
    return Layout(
        prefix=listing if instruction is None else literal(instruction),
        example="\n".join(lines),
        suffix="\n".join([*lines[:-1], cue_for(target)]),
    )


def as_shot(row: Row, target: str) -> dict[str, Any]:
    """A set is shown as `anger; fear`, so that its first label can follow the cue."""
    if not isinstance(row.label, LabelSet):
        return as_variables(row.example)
    return as_variables({**row.example, target: joined(list(row.label.values))})


def fixed_shots(rows: Sequence[Row], seed: int) -> list[Row]:
    """A few examples of each label, up to a quarter of them: the rest calibrate the model."""
    totals = Counter(row.label for row in rows)
    taken: Counter[str] = Counter()
    shots: list[Row] = []
    room = _MAX_FIXED_CHARACTERS
    for row in stratified(rows, seed, equal_shares=True):
        share = (totals[row.label] + 2) // 4
        if taken[row.label] < share and len(row.text) <= room:
            shots.append(row)
            taken[row.label] += 1
            room -= len(row.text)
            if len(shots) == _MAX_FIXED_SHOTS:
                break
    return shuffled(shots, seed)
