"""Tells a person why they wait, and keeps progress out of an app's output."""

from collections.abc import Iterator
from contextlib import contextmanager


def notify(line: str) -> None:
    """Shown where our progress bars are: at a terminal or in a notebook."""
    from tqdm.auto import tqdm

    tqdm(desc=line, bar_format="{desc}", disable=None).close()


@contextmanager
def without_loading_bars() -> Iterator[None]:
    """Download bars are the hub's, and stay."""
    from transformers import logging

    if not hasattr(logging, "set_tqdm_hook"):  # sentence-transformers allows older releases.
        yield
        return
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
