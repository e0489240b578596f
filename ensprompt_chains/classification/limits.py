"""How many labels a classifier takes, and how long. docs/limits.md lists these."""

from collections.abc import Collection, Iterable

MAX_LABELS = 5_000
MAX_LABEL_LENGTH = 1_000
MAX_SET_LABELS = 1_000
#: Fitting a distribution over sets takes time and memory in step with this product.
MAX_LABELS_TIMES_SET_SIZE = 5_000


def past_limit(answers: Iterable[Collection[str]], *, are_sets: bool) -> str | None:
    """Why a classifier cannot be fitted to examples with these labels, if it cannot."""
    answers = list(answers)
    labels = {label for answer in answers for label in answer}
    if len(labels) > (most := MAX_SET_LABELS if are_sets else MAX_LABELS):
        return (
            f"The examples have {len(labels):,} labels, and a classifier takes {most:,}"
            f"{' for label sets' * are_sets}. Check the target, or merge the rare labels."
        )
    if len(longest := max(labels, key=len, default="")) > MAX_LABEL_LENGTH:
        return (
            f"The label {longest[:40]!r}... has over {MAX_LABEL_LENGTH:,} characters. "
            "Check the target, or give each label a short name."
        )
    size = max(map(len, answers), default=0)
    if len(labels) * size > MAX_LABELS_TIMES_SET_SIZE:
        return (
            f"An example has {size:,} labels. With {len(labels):,} in all, a set may hold "
            f"{MAX_LABELS_TIMES_SET_SIZE // len(labels):,}. Shorten it, or drop the rare labels."
        )
    return None
