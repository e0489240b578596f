"""Named arrays in one file: written atomically, checksummed, and memory-mapped when read.

The file is a signature line, the arrays, a JSON header, and then the header's length and a
checksum of all before it.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64

from ensprompt_chains.errors import InputError
from ensprompt_chains.paths import replacing
from ensprompt_chains.retrieval.arrays import Arrays

_FILE = "index.bin"
_SIGNATURE = b"ensprompt-chains index, version "
# Raise it whenever the same examples would be stored differently, a new tokenizer included.
_VERSION = b"1"
_NUMBER = struct.Struct("<Q")
_ALIGNMENT = 64
_REMEDY = "Build it again with save() or `ensprompt index`."


def write_folder(folder: Path, settings: Mapping[str, Any], parts: Mapping[str, Arrays]) -> None:
    """Replace the folder's index in one step. Whoever has the old one open keeps it."""
    checksum = xxh3_64()
    try:
        with replacing(folder / _FILE) as file:
            for piece in _pieces(settings, parts):
                file.write(piece)
                checksum.update(piece)
            file.write(checksum.digest())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"Cannot save an index in {folder}: {error.strerror}.") from error


def read_folder(folder: Path) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """The settings and the read-only arrays that `write_folder` was given."""
    try:
        with (folder / _FILE).open("rb") as file:
            _check_signature(folder, file.readline(_ALIGNMENT))
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise InputError(
            f"There is no index to load in {folder} ({_FILE}: {error.strerror}). "
            "Name a folder that save() or `ensprompt index` wrote."
        ) from error
    body, checksum = content[: -_NUMBER.size], content[-_NUMBER.size :]
    if xxh3_64(body).digest() != checksum:
        raise InputError(f"The index in {folder} is damaged: its checksum is wrong. {_REMEDY}")
    (length,) = _NUMBER.unpack(body[-_NUMBER.size :])
    header = json.loads(bytes(body[-_NUMBER.size - length : -_NUMBER.size]))
    parts: dict[str, Arrays] = {}
    for part, name, dtype, shape, start, stop in header["arrays"]:
        parts.setdefault(part, {})[name] = np.frombuffer(body[start:stop], dtype).reshape(shape)
    return header["settings"], parts


def _pieces(settings: Mapping[str, Any], parts: Mapping[str, Arrays]) -> Iterator[Any]:
    yield (signature := _SIGNATURE + _VERSION + b"\n")
    stop, listed = len(signature), []
    for part, arrays in parts.items():
        for name, array in arrays.items():
            yield (padding := bytes(-stop % _ALIGNMENT))
            yield array.ravel().view(np.uint8)
            start = stop + len(padding)
            stop = start + array.nbytes
            listed.append([part, name, array.dtype.str, array.shape, start, stop])
    header = json.dumps({"settings": settings, "arrays": listed}).encode()
    yield header + _NUMBER.pack(len(header))


def _check_signature(folder: Path, line: bytes) -> None:
    if not line.startswith(_SIGNATURE):
        raise InputError(f"{folder / _FILE} is damaged, or is another program's file. {_REMEDY}")
    if (version := line.removeprefix(_SIGNATURE).strip()) != _VERSION:
        raise InputError(
            f"The index in {folder} has format version {version.decode(errors='replace')}, "
            f"and this release reads version {_VERSION.decode()}. {_REMEDY}"
        )
