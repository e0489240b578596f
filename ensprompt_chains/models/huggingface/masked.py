"""Feeds a pass to a transformers model, as padded rows under a four-dimensional mask."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle
from transformers import Cache, DynamicLayer, PreTrainedModel

from ensprompt_chains.models.huggingface.inspection import windows_of
from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared
from ensprompt_chains.models.huggingface.passes import Outputs, Pass, Request

# On CUDA, attention copies a mask in every layer unless its rows are aligned to this.
_MASK_ALIGNMENT = 16


class _EnoughLayers(Exception):
    """Ends a forward pass once the deepest layer that is asked for has run."""


class MaskedDecoder:
    """The model's own code, with its hooks and adapters, on any device."""

    keys_by_feature = False

    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self._windows = model, windows_of(model)

    def feed(
        self, batch: Pass, cache: RowCache, shared: Shared | None, request: Request
    ) -> Outputs:
        grid = _Grid(batch, self._model.device)
        wanted_rows, wanted_places = grid.rows[batch.wanted], grid.places[batch.wanted]
        kept, among_kept = np.unique(wanted_places, return_inverse=True)
        logits, states = torch.empty(0), {}

        def keep(layer: int, hidden: torch.Tensor) -> None:
            states[layer] = hidden[wanted_rows, wanted_places]
            if not request.logits and layer == max(request.layers):
                raise _EnoughLayers

        with ExitStack() as hooks, suppress(_EnoughLayers):
            for layer in request.layers:
                hooks.enter_context(_watch_hidden_states(self._model, layer, partial(keep, layer)))
            # Unlike a tensor, an array can index the last layer's output on whichever device it is.
            output = self._model(**self._inputs(batch, grid, cache, shared), logits_to_keep=kept)
            logits = output.logits[wanted_rows, among_kept]
        return Outputs(logits, [states[layer] for layer in request.layers])

    def _inputs(
        self, batch: Pass, grid: "_Grid", cache: RowCache, shared: Shared | None
    ) -> dict[str, Any]:
        masks = {
            kind: self._bias(grid.padded(batch.within(window), fill=True))
            for kind, window in self._windows.items()
        }
        rows, width = slice(batch.rows[0], batch.rows[-1] + 1), len(batch.positions)
        shown = [states[rows, :, :width] for states in cache.states]
        pairs = zip(shown[::2], shown[1::2], strict=True)
        inputs: dict[str, Any] = {
            "input_ids": grid.padded(batch.tokens),
            "position_ids": grid.padded(batch.positions[batch.columns]),
            "attention_mask": masks if len(masks) > 1 else masks.popitem()[1],
            "cache": Cache(layers=[_InPlaceLayer(keys, values, grid) for keys, values in pairs]),
            "use_cache": True,
        }
        if shared:
            inputs["shared_prefix"] = [one[:, :, : shared.length] for one in shared.cache.states]
        return inputs

    def _bias(self, visible: torch.Tensor) -> torch.Tensor:
        (rows, new, width), dtype = visible.shape, self._model.dtype
        shape = rows, 1, new, width + -width % _MASK_ALIGNMENT
        bias = visible.new_full(shape, torch.finfo(dtype).min, dtype=dtype)
        return bias[..., :width].masked_fill_(visible[:, None], 0)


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


class _Grid:
    """The row and the place of each token in the model's input, which is padded on the right."""

    def __init__(self, batch: Pass, device: torch.device) -> None:
        self.rows = batch.rows - batch.rows[0]
        self.places = np.arange(len(self.rows)) - np.searchsorted(self.rows, self.rows)
        self.shape = self.rows[-1] + 1, self.places.max() + 1
        self._device = device
        self._indices = torch.as_tensor(
            np.stack([self.rows, self.places, batch.columns]), device=device
        )

    def padded(self, values: Any, fill: Any = 0) -> torch.Tensor:
        array = np.full((*self.shape, *values.shape[1:]), fill, values.dtype)
        array[self.rows, self.places] = values
        return torch.as_tensor(array, device=self._device)

    def indices(self, device: torch.device) -> tuple[torch.Tensor, ...]:
        """Rows, places and the cache's columns. They move only when the layers' device changes."""
        self._indices = self._indices.to(device)
        return self._indices.unbind()


class _InPlaceLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """Writes a pass's keys and values into their columns, and drops those of its padding."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, grid: _Grid) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_initialized = True
        self._whole, self._grid, new = (keys, values), grid, grid.shape[1]
        self.keys, self.values = keys[:, :, :-new], values[:, :, :-new]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = keys, values = self._whole
        rows, places, columns = self._grid.indices(keys.device)
        keys[rows, :, columns] = key_states[rows, :, places]
        values[rows, :, columns] = value_states[rows, :, places]
        return keys, values
