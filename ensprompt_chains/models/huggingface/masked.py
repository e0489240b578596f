"""Feeds a pass to a transformers model, as padded rows under a four-dimensional mask."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle
from transformers import Cache, DynamicLayer, PreTrainedModel

from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared
from ensprompt_chains.models.huggingface.passes import Outputs, Pass, Request


class _EnoughLayers(Exception):
    """Ends a forward pass once the deepest layer that is asked for has run."""


def feed_masked(
    model: PreTrainedModel, batch: Pass, cache: RowCache, shared: Shared | None, request: Request
) -> Outputs:
    tensor = partial(torch.as_tensor, device=model.device)
    rows = batch.rows - batch.rows[0]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = rows[-1] + 1, places.max() + 1

    def padded(values: Any, fill: Any = 0) -> torch.Tensor:
        array = np.full((*shape, *values.shape[1:]), fill, values.dtype)
        array[rows, places] = values
        return tensor(array)

    def mask(window: int | None) -> torch.Tensor:
        visible = padded(batch.within(window), fill=True)[:, None]
        bias = torch.zeros_like(visible, dtype=model.dtype)
        return bias.masked_fill_(~visible, torch.finfo(model.dtype).min)

    config = model.config.get_text_config()
    window = getattr(config, "sliding_window", None)
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    masks = {kind: mask(window if kind == "sliding_attention" else None) for kind in kinds}
    in_pass = slice(batch.rows[0], batch.rows[-1] + 1), slice(None), slice(len(batch.positions))
    shown = [states[in_pass] for states in cache.states]
    written = _Written(tensor(np.stack([rows, places, batch.columns])))
    layers = [
        _InPlaceLayer(keys, values, written, shape[1])
        for keys, values in zip(shown[::2], shown[1::2], strict=True)
    ]
    prefix = shared and [states[:, :, : shared.length] for states in shared.cache.states]
    wanted_rows, wanted_places = rows[batch.wanted], places[batch.wanted]
    kept, among_kept = np.unique(wanted_places, return_inverse=True)
    logits, states = torch.empty(0), {}

    def keep(layer: int, hidden: torch.Tensor) -> None:
        states[layer] = hidden[wanted_rows, wanted_places]
        if not request.logits and layer == max(request.layers):
            raise _EnoughLayers

    with ExitStack() as hooks, suppress(_EnoughLayers):
        for layer in request.layers:
            hooks.enter_context(_watch_hidden_states(model, layer, partial(keep, layer)))
        logits = model(
            input_ids=padded(batch.tokens),
            position_ids=padded(batch.positions[batch.columns]),
            attention_mask=masks if len(kinds) > 1 else masks[kinds.pop()],
            cache=Cache(layers=[*layers]),
            use_cache=True,
            logits_to_keep=tensor(kept),
            **({"shared_prefix": prefix} if prefix else {}),
        ).logits[wanted_rows, among_kept]
    return Outputs(logits, [states[layer] for layer in request.layers])


def _watch_hidden_states(
    model: PreTrainedModel, layer: int, watcher: Callable[[torch.Tensor], None]
) -> RemovableHandle:
    """Have each pass hand over what transformers calls `hidden_states[layer]`, at once."""
    decoder: torch.nn.Module = model.get_decoder()  # type: ignore[no-untyped-call]
    count = model.config.get_text_config().num_hidden_layers
    if layer == count:
        return decoder.register_forward_hook(lambda _, inputs, output: watcher(output[0]))
    lists = (one for one in decoder.children() if isinstance(one, torch.nn.ModuleList))
    blocks = next(one for one in lists if len(one) == count)
    return blocks[layer].register_forward_pre_hook(lambda _, inputs: watcher(inputs[0]))


class _Written(dict[torch.device, tuple[torch.Tensor, ...]]):
    """Each token's row, place in the padded input and column, on whichever device a layer is."""

    def __init__(self, indices: torch.Tensor) -> None:
        self._indices = indices

    def __missing__(self, device: torch.device) -> tuple[torch.Tensor, ...]:
        return self.setdefault(device, self._indices.to(device).unbind())


class _InPlaceLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """Writes a pass's keys and values into their columns, and drops those of its padding."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, written: _Written, new: int):
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_initialized = True
        self._whole, self._written = (keys, values), written
        self.keys, self.values = keys[:, :, :-new], values[:, :, :-new]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = keys, values = self._whole
        rows, places, columns = self._written[keys.device]
        keys[rows, :, columns] = key_states[rows, :, places]
        values[rows, :, columns] = value_states[rows, :, places]
        return keys, values
