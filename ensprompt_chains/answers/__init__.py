"""Read the answer out of a model's reply."""

from .kinds import AnswerKind, extract_answer

__all__ = ["AnswerKind", "extract_answer"]
