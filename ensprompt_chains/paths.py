"""Where downloads and compiled code are kept, and how a file is written whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from platformdirs import user_cache_dir


def user_path(path: str | os.PathLike[str]) -> Path:
    """A path as a user gave it, in which `~` is the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises for "~draft.csv")


def cache_folder() -> Path:
    return user_path(os.environ.get("ENSPROMPT_CACHE") or user_cache_dir("ensprompt"))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole. Writers never share one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, texts: Iterable[str]) -> None:
    with replacing(path) as file:
        # Half of a surrogate pair is no UTF-8. Its escape reads back as itself in JSON.
        file.writelines(text.encode(errors="backslashreplace") for text in texts)
