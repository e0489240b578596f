"""The recipe files in a run folder. One that has been written never changes."""

import re
from pathlib import Path

from ensprompt_chains import Recipe
from ensprompt_chains.chains.pool_file import write_pool
from evaluators.store.keys import digest, digest_of_rows
from evaluators.tasks.task import Examples, Variant


def file_name(*parts: str | None) -> str:
    return re.sub(r"[^\w-]+", "-", "-".join(filter(None, parts)))


def recipe_name(task: str, layout: str | None, variant: str) -> str:
    return f"{file_name(task, layout)}/{variant.replace('/', '-')}"


class RecipeFiles:
    """Digests and writes each set of examples once, however many variants share it."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._digests: dict[int, tuple[Examples, str]] = {}
        self._pools: dict[tuple[Path, str], str] = {}

    def digest(self, examples: Examples) -> str:
        if id(examples) not in self._digests:
            self._digests[id(examples)] = examples, digest_of_rows(examples)
        return self._digests[id(examples)][1]

    def save(self, variant: Variant, name: str) -> str | None:
        """Write recipes/NAME.json with its examples, and return its path within the run folder."""
        if self.folder is None:
            return None
        path, recipe = self.folder / "recipes" / f"{name}.json", variant.recipe
        if variant.examples:
            place = path.parent, self.digest(variant.examples)
            if place not in self._pools:
                self._pools[place] = write_pool(variant.examples, path.parent)
            recipe = recipe.model_copy(update={"pool": self._pools[place]})
        if _holds_another(path, recipe):  # An earlier report may name it.
            path = path.with_stem(f"{path.stem}-{digest(recipe).hex()[:8]}")
        recipe.save(path)
        return path.relative_to(self.folder).as_posix()


def _holds_another(path: Path, recipe: Recipe) -> bool:
    return path.exists() and path.read_bytes() != recipe.to_json().encode(errors="backslashreplace")
