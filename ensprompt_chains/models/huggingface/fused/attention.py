"""Attention that reads the cache in place, and skips the columns after a query's own.

Every sum runs in the order of the text, so a shared prefix or a draft changes no rounding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ensprompt_chains.jit import prefetch
from ensprompt_chains.models.huggingface.fused.simd import (
    TILE_ROWS,
    add_product,
    as_array,
    exp,
    kernel,
    larger,
    narrow,
    widen,
)
from ensprompt_chains.models.huggingface.fused.threads import (
    launcher,
    on_threads,
    own_share,
    thread_number,
)
from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared
from ensprompt_chains.models.huggingface.passes import Indices, Pass

_HIDDEN = np.float32(-1e30)
# Loops over a multiple of this many scores run on whole vectors alone.
_BLOCK = 32
_CACHE_LINE = 64


class Attention:
    """One pass's attention, a layer at a time: `store`, and then `attend`."""

    def __init__(
        self,
        batch: Pass,
        cache: RowCache,
        shared: Shared | None,
        rotation: Sequence[torch.Tensor],
        config: Any,
        dtype: torch.dtype,
    ) -> None:
        self._threads, self._epsilon = torch.get_num_threads(), config.rms_norm_eps
        self._cos, self._sin = (one[0].numpy() for one in rotation)
        self._rows, self._columns, self._visible = batch.rows, batch.columns, batch.visible
        self._cache = _arrays(cache)
        self._prefix = _arrays(shared.cache) if shared else self._cache
        self._prefix_length = shared.length if shared else 0
        count, features = self._cos.shape
        heads, groups = config.num_attention_heads, config.num_key_value_heads
        rows, _, columns, head_size = cache.states[1].shape
        # The compiled loops check no bounds.
        if batch.rows[-1] >= rows or len(batch.positions) > columns or features != head_size:
            raise IndexError("The pass does not fit the cache.")
        # The heads that share a key head stand together, to be multiplied with its keys at once.
        self._queries = np.empty((groups, count, heads // groups, features), np.float32)
        self._out = torch.empty(count, heads * features, dtype=dtype)
        width = self._prefix_length + len(batch.positions) + _BLOCK
        self._scratch = np.empty((self._threads, TILE_ROWS, width + features), np.float32)
        self._plan_tiles()

    def store(self, layer: int, projected: Any, head_norms: Any) -> None:
        """Rotate the queries and keys, and write the keys and values into the cache."""
        places = self._rows, self._columns, self._cos, self._sin
        into = self._queries, *self._cache[layer]
        _launch_store(self._threads, projected, head_norms, self._epsilon, *places, *into)

    def keep_only(self, tokens: Indices) -> None:
        """Drop the other tokens' queries. Nothing can be stored after this."""
        self._rows, self._columns = self._rows[tokens], self._columns[tokens]
        self._visible, self._out = self._visible[tokens], self._out[: len(tokens)]
        self._queries = self._queries.take(tokens, axis=1)
        self._plan_tiles()

    def attend(self, layer: int) -> torch.Tensor:
        groups, _, _, features = self._queries.shape
        _launch_attend(
            self._threads,
            self._queries.reshape(groups, -1, features),
            *self._prefix[layer],
            self._prefix_length,
            *self._cache[layer],
            self._tiles,
            self._visible,
            self._scratch,
            self._out_array,
        )
        return self._out

    def _plan_tiles(self) -> None:
        """A tile is a few queries of one row: that row, their range and the columns they need."""
        rows, columns = (one.repeat(self._queries.shape[2]) for one in (self._rows, self._columns))
        in_row = np.arange(len(rows)) - np.searchsorted(rows, rows)
        starts = np.flatnonzero(in_row % TILE_ROWS == 0)
        stops = np.append(starts, len(rows))[1:]
        self._tiles = np.stack([rows[starts], starts, stops, columns[stops - 1] + 1], axis=1)
        self._out_array = as_array(self._out)


def _arrays(cache: RowCache) -> list[tuple[Any, Any]]:
    """Each layer's keys as (rows, heads, features, columns), and its values."""
    pairs = zip(cache.states[::2], cache.states[1::2], strict=True)
    return [(as_array(keys.mT), as_array(values)) for keys, values in pairs]


@kernel
def _rotate(
    head: Any, norm: Any, epsilon: float, cos: Any, sin: Any, scale: float, out: Any
) -> None:
    """Rotary position embedding, after an RMS norm if that has weights."""
    half, factor = len(head) // 2, np.float32(scale)
    if len(norm):
        squares = np.float32(0)
        for i in range(len(head)):
            squares += widen(head[i]) ** 2
        factor *= np.float32((squares / len(head) + epsilon) ** -0.5)
    for i in range(half):
        first, second = widen(head[i]) * factor, widen(head[half + i]) * factor
        if len(norm):
            first, second = first * norm[i], second * norm[half + i]
        out[i] = narrow(first * cos[i] - second * sin[i], out)
        out[half + i] = narrow(second * cos[i] + first * sin[i], out)


@kernel
def _store(
    projected: Any,
    head_norms: Any,
    epsilon: float,
    rows: Any,
    columns: Any,
    cos: Any,
    sin: Any,
    queries: Any,
    keys: Any,
    values: Any,
) -> None:
    groups, count, per_group, features = queries.shape
    query_norm, key_norm = head_norms[0], head_norms[1]
    for job in own_share(groups * count):
        group, token = divmod(job, count)
        row, column, heads = rows[token], columns[token], projected[token]
        for member in range(per_group):
            start = (group * per_group + member) * features
            query, out = heads[start : start + features], queries[group, token, member]
            _rotate(query, query_norm, epsilon, cos[token], sin[token], features**-0.5, out)
        start = (groups * per_group + group) * features
        key, out = heads[start : start + features], keys[row, group, :, column]
        _rotate(key, key_norm, epsilon, cos[token], sin[token], 1.0, out)
        value = heads[start + groups * features :]
        for i in range(features):
            values[row, group, column, i] = value[i]


@kernel
def _softmax_numerators(scores: Any) -> Any:
    """Replace the scores, and return their sum. In float64, the order of that sum is no matter."""
    highest, total = _HIDDEN, 0.0
    for i in range(len(scores)):
        highest = larger(highest, scores[i])
    for i in range(len(scores)):
        scores[i] = exp(scores[i] - highest)
        total += scores[i]
    return np.float32(total)


@kernel
def _fetch(keys: Any, values: Any, columns: int) -> None:
    """Bring a head in from memory in one sweep. The products' strides would wait for each line."""
    step = _CACHE_LINE // keys.itemsize
    for feature in range(len(keys)):
        for column in range(0, columns, step):
            prefetch(keys[feature], column)
    for position in range(0, columns * len(keys), step):
        prefetch(values, position)


@kernel
def _own_jobs(tiles: Any, groups: int, shared: int) -> range:
    """A run of (group, tile) pairs, with an equal share of all the columns to read."""
    share = own_share(groups * (tiles[:, 3].sum() + shared * len(tiles)))
    start = stop = columns = 0
    for job in range(groups * len(tiles)):
        start += columns < share.start
        stop += columns < share.stop
        columns += shared + tiles[job % len(tiles), 3]
    return range(start, stop)


@kernel
def _attend(
    queries: Any,
    prefix_keys: Any,
    prefix_values: Any,
    shared: int,
    keys: Any,
    values: Any,
    tiles: Any,
    visible: Any,
    scratch: Any,
    out: Any,
) -> None:
    groups, count, features = queries.shape
    per_group, room = count // len(out), scratch[thread_number()]
    jobs = _own_jobs(tiles, groups, shared)
    for job in jobs:
        group, tile = divmod(job, len(tiles))
        row, start, stop, own = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2], tiles[tile, 3]
        height, width = stop - start, shared + own
        padded = -(-width // _BLOCK) * _BLOCK
        if job == jobs.start or tile == 0:
            _fetch(prefix_keys[0, group], prefix_values[0, group], shared)
        if job == jobs.start or tile == 0 or row != tiles[tile - 1, 0]:
            _fetch(keys[row, group], values[row, group], own)
        for n in range(height):
            room[n, : features + padded] = 0
        mixed, scores = room[:height, :features], room[:height, features:]

        add_product(scores[:, :shared], queries[group, start:stop], prefix_keys[0, group])
        add_product(scores[:, shared:width], queries[group, start:stop], keys[row, group])
        for n in range(height):
            line = room[n, features : features + padded]
            sees, own_scores = visible[(start + n) // per_group], line[shared:]
            for i in range(own):
                own_scores[i] = own_scores[i] if sees[i] else _HIDDEN
            line[width:] = _HIDDEN
            room[n, -1] = _softmax_numerators(line)
        add_product(mixed, scores[:, :shared], prefix_values[0, group])
        add_product(mixed, scores[:, shared:width], values[row, group])

        for n in range(height):
            token, member = divmod(start + n, per_group)
            head, total = out[token, (group * per_group + member) * features :], room[n, -1]
            for i in range(features):
                head[i] = narrow(room[n, i] / total, out)


_store_on_threads, _attend_on_threads = on_threads(_store), on_threads(_attend)


@launcher
def _launch_store(threads: int, *arguments: Any) -> None:
    _store_on_threads(threads, arguments)


@launcher
def _launch_attend(threads: int, *arguments: Any) -> None:
    _attend_on_threads(threads, arguments)
