"""Enters cells in a store, and saves their recipes."""

import re
from pathlib import Path
from typing import Any

from langchain_core.prompts import BasePromptTemplate

from ensprompt_chains import Recipe, few_shot_chain
from ensprompt_chains.chains.recipe import write_pool
from evaluators.study.cells import Cell
from evaluators.study.engine import Engine, Request
from evaluators.study.identity import digest, digest_of_rows, merged, storable, unbound
from evaluators.study.store import Store
from evaluators.tasks.task import Task, Variant


def file_name(*parts: str | None) -> str:
    return re.sub(r"[^\w-]+", "-", "-".join(filter(None, parts)))


class CellMaker:
    """Enters one task's cells in a store, and saves their recipes in the run folder."""

    def __init__(
        self, task: Task, store: Store, folder: Path | None, *, layout: str | None = None
    ) -> None:
        self.task, self.store, self.folder = task, store, folder
        self._recipes = Path("recipes", file_name(task.name, layout))
        self._pool_digest = digest_of_rows(task.pool)
        self._pool_files: dict[str, str] = {}
        info = {
            "name": task.name,
            "size": len(task.items),
            "kind": task.kind,
            "labels": task.labels,
            "target_language": task.target_language,
            "notes": task.notes,
            "items_digest": digest_of_rows(task.items),
            "pool_digest": self._pool_digest,
        }
        self._task_id = store.add_task(info, task.items)

    def cell(
        self,
        variant: Variant,
        recipe: Recipe,
        prompt: BasePromptTemplate[Any],
        engine: Engine,
        *,
        metric: str,
        failing_is_wrong: bool = False,
    ) -> Cell:
        max_tokens = self.task.max_tokens
        fitted, step, parser = few_shot_chain(prompt, engine.model(max_tokens)).steps
        request = Request(max_tokens, unbound(step)[1])
        settings = merged(engine.settings(max_tokens), request.options)
        model_id = digest(settings)
        info = {
            "variant": variant._asdict(),
            "model": engine.options.label,
            "metric": metric,
            "failing_is_wrong": failing_is_wrong,
            "parser": parser.model_dump(include={"stop", "cue", "skip_preamble"}),  # type: ignore[attr-defined]
            "recipe": recipe.model_dump(mode="json"),
            "recipe_file": self.save(recipe, variant.name or f"{variant.label}-seed{variant.seed}"),
            "needs_prompt": recipe.layout is None or not self.task.examples_for(recipe.selection),
        }
        cell = self.store.add_cell(self._task_id, model_id, storable(settings, step), info)
        if self.task.own_prompt is not None:  # It is code, and may have changed unseen.
            self.store.forget_trials(cell)
        return Cell(cell, self.task, fitted, request, model_id)

    def save(self, recipe: Recipe, name: str) -> str | None:
        """Write a recipe with its examples, and return its path within the run folder."""
        if self.folder is None:
            return None
        examples = self.task.examples_for(recipe.selection)
        if examples:
            key = self._pool_digest if examples is self.task.pool else digest_of_rows(examples)
            if key not in self._pool_files:
                self._pool_files[key] = write_pool(examples, self.folder / self._recipes, key[:12])
            selection = recipe.selection
            if selection.selector == "own":  # The prompt's examples are a plain list.
                selection = selection.replace(selector="fixed", k=len(examples))
            recipe = recipe.model_copy(
                update={"pool": self._pool_files[key], "selection": selection}
            )
        path = self._recipes / f"{name.replace('/', '-')}.json"
        recipe.save(self.folder / path)
        return path.as_posix()
