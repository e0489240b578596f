"""The paper's attention analysis: how much the examples and the input look at the nouns."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ensprompt_chains import FORMATS, InputError, Rendering, hold_out, load_model
from ensprompt_chains.errors import require, unknown
from ensprompt_chains.models.registry import backend_for, backend_named
from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from evaluators.metrics.base import Array
from evaluators.tasks.loading import load_task
from evaluators.terminal import columns, progress_bar

#: From, to. T is the prompt's last token.
LINKS = ("group A, noun A", "group B, noun A", "group B, noun B", "T, noun A", "T, noun B")
_UNIT = 1e-4
_TWO_NOUNS = [name for name, one in FORMATS.items() if one.headings == "per-group" and one.nouns]


@dataclass(frozen=True)
class Attention:
    """Mean attention weights over `n` prompts: for each format, an array of layers by `LINKS`."""

    layers: dict[str, Array]
    n: int

    @property
    def table(self) -> dict[str, dict[str, float]]:
        """The last layer in units of 1e-4, as in the paper's Table 3."""
        return {
            name: dict(zip(LINKS, (weights[-1] / _UNIT).tolist(), strict=True))
            for name, weights in self.layers.items()
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save a panel per link with a line per format. The suffix decides the file's type."""
        require("eval", "matplotlib")
        from matplotlib.figure import Figure

        figure = Figure(figsize=(15, 3.4), layout="constrained")
        for column, (axes, link) in enumerate(
            zip(figure.subplots(1, len(LINKS)), LINKS, strict=True)
        ):
            for name, weights in self.layers.items():
                axes.plot(range(1, len(weights) + 1), weights[:, column] / _UNIT, ".-", label=name)
            axes.set(title=link.replace(", ", " → "), xlabel="layer", ylim=(0, None))
        figure.axes[0].set_ylabel("attention (1e-4)")
        figure.axes[0].legend()
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=120)

    def __str__(self) -> str:
        table = self.table
        rows = [[link, *(f"{one[link]:.2f}" for one in table.values())] for link in LINKS]
        return (
            columns([["from, to", *table], *rows], "<" + ">" * len(table))
            + f"\n\nLast layer, mean over heads and {self.n} prompts, in units of 1e-4."
        )


def analyze_attention(
    data: Any,
    model: Any,
    *,
    formats: Sequence[str] = ("word-syntax", "err"),
    selector: str | None = None,
    k: int = 4,
    seed: int = 0,
    **task_options: Any,
) -> Attention:
    """`attention_weights` averaged over a task's items. `data` is as for `load_task`."""
    for name in formats or [""]:
        if name not in _TWO_NOUNS:
            raise unknown("two-noun format", name, _TWO_NOUNS)
    task = load_task(data, seed=seed, **task_options)
    prompts: dict[str, Any] = {
        name: task.prompt(name, selector, k=k, seed=seed) for name in formats
    }
    if not all(isinstance(prompt, EnsembleTemplate) for prompt in prompts.values()):
        raise InputError("The attention analysis needs a string prompt, not a chat prompt.")
    with hold_out(task.input_keys):
        inputs = [item.inputs for item in task.items]
        renderings = {name: prompt.render_batch(inputs) for name, prompt in prompts.items()}
    for many in renderings.values():
        _check_groups(many[0])
    if isinstance(model, str) and backend_named(model).is_local:
        import torch

        # bfloat16 moves the weights by several percent, and only a GPU's memory calls for it.
        model = load_model(model, dtype=None if torch.accelerator.is_available() else "float32")
    layers = {}
    with progress_bar("attention", len(inputs) * len(prompts), unit=" prompts") as bar:
        for name, many in renderings.items():
            weights = []
            for rendering in many:
                weights.append(attention_weights(model, rendering))
                bar.update()
            layers[name] = np.mean(weights, axis=0)
    return Attention(layers, len(inputs))


def attention_weights(model: Any, rendering: Rendering) -> Array:
    """The weights in one prompt, from `template.render(inputs)`: layers by `LINKS`.

    A weight is the mean over heads. A noun is its first token, and a group's weight is the
    mean over its examples of each one's mean over its tokens.
    """
    if not backend_for(model).has_tokenizer:
        raise InputError("Attention needs a local model: 'huggingface:NAME_OR_FOLDER'.")
    _check_groups(rendering)
    ids, offsets = model.encode_prompt(rendering.text)
    if model.max_prompt_tokens and len(ids) > (room := model.max_prompt_tokens + model.max_tokens):
        raise InputError(
            f"The prompt has {len(ids):,} tokens, and the model holds {room:,}. Lower k."
        )
    starts, ends = np.array(offsets).T

    def tokens(start: int, end: int) -> Any:
        return np.flatnonzero((starts < end) & (ends > start))

    nouns, groups = [], np.zeros((2, len(ids)))
    for segment, start, end in rendering.spans():
        if segment.group is None:
            continue
        group = rendering.groups[segment.group]
        if segment.kind == "heading":
            nouns.append(int(tokens(start + group.noun_start, end)[0]))
        else:
            example = tokens(start, end)
            groups[segment.group, example] += 1 / len(example) / len(group.examples)
    to_a, to_b = np.moveaxis(_attention_to(model.pipeline.model, ids, nouns), -1, 0)
    a, b = groups
    return np.stack([to_a @ a, to_a @ b, to_b @ b, to_a[:, -1], to_b[:, -1]], axis=1)


def _check_groups(rendering: Rendering) -> None:
    if len(rendering.nouns) != 2:
        raise InputError(
            f"The analysis needs two headed groups, and this prompt has {len(rendering.nouns)}. "
            f"Use at least two examples, and one of: {', '.join(_TWO_NOUNS)}."
        )


def _attention_to(network: Any, ids: list[int], keys: list[int]) -> Array:
    """Layers by tokens by keys."""
    import torch

    with _eager(network), torch.inference_mode():
        tensor = torch.tensor([ids], device=network.device)
        layers = network.base_model(
            input_ids=tensor, output_attentions=True, use_cache=False
        ).attentions
        weights = [layer[0, :, :, keys].float().mean(0).cpu() for layer in layers]
    return torch.stack(weights).numpy().astype(float)


@contextmanager
def _eager(network: Any) -> Iterator[None]:
    # Fused attention kernels never form the matrix of weights.
    before = network.config._attn_implementation
    network.set_attn_implementation("eager")
    try:
        yield
    finally:
        network.set_attn_implementation(before)
