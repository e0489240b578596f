"""The order in which a run's models work, and how they share its limit of calls."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import groupby

from evaluators.execution.dispatch import Dispatcher


def run_in_order(
    dispatchers: Sequence[Dispatcher], max_calls: int | None, announce: Callable[[str], object]
) -> list[str]:
    """Run the models one after another, and say why any work was left undone."""
    paid = [one for one in dispatchers if not one.executor.is_free]

    def calls_left() -> int | None:
        return None if max_calls is None else max_calls - sum(one.calls for one in paid)

    needed = [one for one in paid if one.has_work() and max_calls != 0]
    models = [list(own) for _, own in groupby(needed, lambda one: one.executor.model_name)]
    for first, *_ in models:
        first.executor.backend.check_connection()
    # Only a call shows a bad key, name or quota, so a later model's first call comes early.
    for first, *_ in models[1:]:
        if not first.executor.backend.is_local and calls_left() != 0:
            first.probe()
    for own in models:
        announce(own[0].executor.model_name)
        with ExitStack() as weights:  # A model's prompts and its classifier load it once.
            for dispatcher in own:
                weights.callback(dispatcher.executor.close)
                if not any(one.gave_up for one in own):
                    dispatcher.run(calls_left())
    for dispatcher in dispatchers:
        if dispatcher.executor.is_free:
            dispatcher.run()
    return [note for one in dispatchers for note in one.notes] + _unfinished(paid)


def _unfinished(dispatchers: Sequence[Dispatcher]) -> list[str]:
    left = dict.fromkeys(one.executor.model_name for one in dispatchers if one.gave_up)
    notes = [f"The run left {name} after many failed calls in a row." for name in left]
    if any(one.has_work() and one.executor.model_name not in left for one in dispatchers):
        notes.append("The run stopped at its limit of calls. Run it again to go on.")
    return notes
