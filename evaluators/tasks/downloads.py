"""The paper's data files: downloaded once and checksummed, or read from a folder."""

import gzip
import os
import zlib
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from ensprompt_chains import InputError
from ensprompt_chains.errors import require
from ensprompt_chains.paths import cache_folder, write_atomically

_RELEASE = (
    "https://raw.githubusercontent.com/JamyDon/Format-Beats-Descriptions/"
    "4d6d3c6d6e3e2d7bb454c40d9864a6551e23bd16"
)


def paper_file(path: str, data_dir: Path | None) -> Path:
    """A file of the authors' release, by its path there."""
    if data_dir is not None:
        if not (data_dir / path).is_file():
            raise InputError(
                f"There is no {data_dir / path}. The data folder needs the layout of "
                "github.com/JamyDon/Format-Beats-Descriptions; leave it out to download the files."
            )
        return data_dir / path
    listing = files(__package__).joinpath("paper_files.txt").read_text(encoding="ascii")
    checksums = dict(line.split() for line in listing.splitlines())
    url = f"{os.environ.get('ENSPROMPT_DATA_URL', _RELEASE).rstrip('/')}/{path}"
    remedy = "Or clone github.com/JamyDon/Format-Beats-Descriptions and pass it as --data-dir."
    return download(url, f"paper/{path}", sha256=checksums[path], remedy=remedy)


def download(url: str, name: str, *, sha256: str | None, remedy: str) -> Path:
    """The cached copy of a file. An interrupted or damaged download never enters the cache.

    A corpus has no published checksum, so its first download must pass gzip's own. Its digest is
    then kept beside it, and checked like any other.
    """
    require("eval", "pooch", "tqdm")
    import pooch

    pooch.get_logger().setLevel("WARNING")
    target = cache_folder() / name
    receipt = target.with_name(f"{target.name}.sha256")
    try:
        if sha256 is not None:
            return Path(pooch.retrieve(url, sha256, target.name, target.parent))
        if (
            receipt.is_file()
            and target.is_file()
            and receipt.read_text() == pooch.file_hash(target)
        ):
            return target
        if receipt.is_file() or not _is_whole_gzip(target):
            target.unlink(missing_ok=True)
            pooch.retrieve(url, None, target.name, target.parent, progressbar=True)
            if not _is_whole_gzip(target):
                target.unlink()
                raise ValueError
        write_atomically(receipt, [pooch.file_hash(target)])
    except ValueError:
        raise InputError(
            f"{url} does not have the expected checksum. Try again. {remedy}"
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot download {url} ({type(error).__name__}). Check the connection. {remedy}"
        ) from None
    return target


def _is_whole_gzip(path: Path) -> bool:
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as file:
        return file.seek(0, os.SEEK_END) > 0  # Unpacks it all, which checks its CRC.
    return False
