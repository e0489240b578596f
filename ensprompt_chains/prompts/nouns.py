"""Random nouns for headings."""

from functools import cache
from importlib.resources import files

from ensprompt_chains.errors import InputError
from ensprompt_chains.seeding import draw


@cache
def _vetted() -> list[str]:
    # A frozen subset of wonderwords (see NOTICE). Any edit to it changes every seed's nouns.
    return files(__package__).joinpath("nouns.txt").read_text(encoding="ascii").split()


def random_nouns(count: int, *, seed: int, text: str) -> list[str]:
    """Distinct nouns that depend on the seed and the text alone."""
    nouns = _vetted()
    if count > len(nouns):
        raise InputError(f"{count} groups need more than our {len(nouns)} nouns. Use fewer groups.")
    return [nouns[i] for i in draw(count, len(nouns), seed=seed, text=f"nouns\0{text}")]
