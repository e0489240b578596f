"""Where downloads and compiled code are kept, and how a file is written whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_cache_dir


def cache_folder() -> Path:
    return Path(os.environ.get("ENSPROMPT_CACHE") or user_cache_dir("ensprompt"))


def write_atomically(path: Path, texts: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.partial")
    # Half of a surrogate pair is no UTF-8. Its escape reads back as itself in JSON.
    with unfinished.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.writelines(texts)
    unfinished.replace(path)
