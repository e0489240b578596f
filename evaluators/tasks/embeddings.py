"""Which embedding model the commands use where a classifier needs one."""

from collections.abc import Iterable
from importlib.util import find_spec

from ensprompt_chains import EnspromptError
from ensprompt_chains.selectors.embedding import default_embeddings, load_embeddings

_WORDS_ALONE = "The classifier compares the examples by their words alone, as {}"


def has_embeddings() -> bool:
    """Whether the `embedding` extra is installed."""
    return all(map(find_spec, ["sentence_transformers", "langchain_huggingface"]))


def choose_embeddings(named: str | None, texts: Iterable[str]) -> tuple[str | None, str | None]:
    """The model that the user named, or else the default for these texts, or why there is none."""
    if named == "none":
        return None, None
    if named is not None:
        load_embeddings(named)
        return named, None
    if not has_embeddings():
        return None, _WORDS_ALONE.format(
            'no embedding model is installed. Run pip install "ensprompt-chains[embedding]", or '
            "name one with --embeddings."
        )
    try:
        load_embeddings(default := default_embeddings(texts))
    except EnspromptError:
        return None, _WORDS_ALONE.format(f"{default} does not load. Name one with --embeddings.")
    return default, None
