"""The paper's data files: downloaded once and checksummed, or read from a folder."""

import os
from importlib.resources import files
from pathlib import Path

from ensprompt_chains import InputError
from ensprompt_chains.errors import require
from ensprompt_chains.paths import cache_folder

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
    """The cached copy of a file. An interrupted or damaged download never enters the cache."""
    require("eval", "pooch", "tqdm")
    import pooch

    pooch.get_logger().setLevel("WARNING")
    target = cache_folder() / name
    try:
        return Path(
            pooch.retrieve(url, sha256, target.name, target.parent, progressbar=sha256 is None)
        )
    except ValueError:
        raise InputError(
            f"{url} does not have the expected checksum. Try again. {remedy}"
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot download {url} ({type(error).__name__}). Check the connection. {remedy}"
        ) from None
