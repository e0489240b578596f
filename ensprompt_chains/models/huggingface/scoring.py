"""Scores continuations of prompts, reading each distinct token once.

Prompts and continuations go into one trie. It is fed depth first, a few hundred tokens a pass,
under a mask that shows each token only its ancestors. Between passes the cache keeps only the
path to the next token.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
import torch

from ensprompt_chains.concurrency import raise_if_cancelled
from ensprompt_chains.models.backend import LabelScores
from ensprompt_chains.models.huggingface.encoding import Choices
from ensprompt_chains.models.huggingface.kernels import agrees, attention_of
from ensprompt_chains.models.huggingface.kv_cache import Prefix, PrefixCache, allocate, cache_over
from ensprompt_chains.models.huggingface.network import Network


@dataclass(slots=True, eq=False)
class _Node:
    """A token of the trie. The root has none, and stands at position -1."""

    token: int = -1
    position: int = -1
    children: dict[int, "_Node"] = field(default_factory=dict)
    #: Whether the log-probabilities of its children, and its hidden states, are asked for.
    wants_logits: bool = False
    wants_states: bool = False
    log_probability: float = 0
    states: Any = None

    def extend(self, tokens: Sequence[int]) -> list["_Node"]:
        """This node, then one for each of the tokens in turn."""
        path = [node := self]
        for token in tokens:
            if token not in node.children:
                node.children[token] = _Node(token, node.position + 1)
            path.append(node := node.children[token])
        return path

    def descendants(self, first: Sequence[int] = ()) -> Iterator["_Node"]:
        """Those that must be fed, depth first, beginning with the branch that `first` spells."""
        stack = [self]
        while stack:
            node = stack.pop()
            if node is not self:
                yield node
            children = [one for one in node.children.values() if one.children or one.wants_states]
            if len(children) > 1 and node.position + 1 < len(first):
                children.sort(key=lambda child: child.token == first[child.position])
            stack += children


class _EnoughLayers(Exception):
    """Ends a forward pass once the deepest layer that is asked for has run."""


class Scorer:
    """Shares the scheduler's cached prefixes, and takes turns with it a pass at a time."""

    def __init__(self, network: Network, prefixes: PrefixCache, lock: Lock) -> None:
        self._network, self._prefixes, self._lock = network, prefixes, lock
        self._takes_tree_mask: dict[str | None, bool] = {}

    def score(self, prompts: Sequence[Choices], depths: Sequence[float]) -> list[LabelScores]:
        layers = [max(round(depth * self._network.layer_count), 1) for depth in depths]
        longest = max(prompt.longest for prompt in prompts)
        is_tree = self._network.allows_tree_mask(longest) and self._probe()
        read = partial(self._read_tree, prefixes=self._prefixes) if is_tree else self._read_paths
        return _score(prompts, layers, read)

    def _probe(self) -> bool:
        """Whether this architecture, with the attention that it has now, obeys a tree mask."""

        def sample(read: Callable[[_Node, Sequence[int]], None], part: int) -> torch.Tensor:
            prompts = [Choices([3, 4], 2, [[5, 6, 7], [8, 9, 3]]), Choices([3, 9, 8], 3, [[5, 4]])]
            scores = _score(prompts, [1, self._network.layer_count], read)
            return torch.cat([torch.tensor(one[part]) for one in scores]).to(model.dtype)

        model = self._network.model
        if (attention := attention_of(model)) not in self._takes_tree_mask:
            self._takes_tree_mask[attention] = all(
                agrees(
                    partial(sample, partial(self._read_tree, prefixes=PrefixCache()), part),
                    sample(self._read_paths, part),
                )
                for part in range(len(LabelScores._fields))
            )
        return self._takes_tree_mask[attention]

    def _read_paths(self, root: _Node, layers: Sequence[int]) -> None:
        """The stock way: a plain forward pass for each path from the root to a leaf."""
        path: list[_Node] = []
        for node in root.descendants():
            path[node.position :] = [node]
            if any(child.children or child.wants_states for child in node.children.values()):
                continue
            raise_if_cancelled()
            rows = [one.position for one in path if one.wants_logits]
            kept = len(path) - min(rows, default=node.position)
            with self._lock:
                output = self._network.model(
                    input_ids=self._tensor([[one.token for one in path]]),
                    use_cache=False,
                    logits_to_keep=kept,
                    output_hidden_states=bool(layers),
                )
            logits = output.logits[0, [row - len(path) for row in rows]]
            _record(path, logits, [output.hidden_states[layer] for layer in layers])

    def _read_tree(self, root: _Node, layers: Sequence[int], prefixes: PrefixCache) -> None:
        network, nodes = self._network, list(root.descendants())
        needs_head = any(node.wants_logits for node in nodes)
        samples = network.sample_states[: None if needs_head else 2 * max(layers)]
        sources = [Prefix([], samples), *prefixes.with_states(len(samples))]
        source = max(sources, key=lambda one: len(_reusable(root, one.tokens)))
        path = _reusable(root, source.tokens)
        nodes = list(root.descendants(first=source.tokens))[len(path) :]
        passes = -(-len(nodes) // network.tokens_per_tree_pass)
        size = -(-len(nodes) // passes)
        columns = max(node.position for node in nodes) + size
        room = [allocate(sample, 1, columns) for sample in samples]
        for target, states in zip(room, source.states, strict=False):
            target[0, :, : len(path)] = states[:, : len(path)]

        for start in range(0, len(nodes), size):
            raise_if_cancelled()
            new = nodes[start : start + size]
            path = path[: new[0].position]
            visible = _tree_mask(len(path), new)
            self._feed(new, visible, room, layers, needs_head)
            # Move the path to the last token to the front, where the next pass expects it.
            kept = np.flatnonzero(visible[-1])
            in_place = int((kept == np.arange(len(kept))).sum())
            moved = torch.from_numpy(kept[in_place:])
            for states in room if len(moved) else ():
                states[:, :, in_place : len(kept)] = states[:, :, moved]
            fed = path + new
            path = [fed[column] for column in kept]
        with self._lock:
            tokens = [node.token for node in path]
            prefixes.add(Prefix(tokens, [states[0, :, : len(path)] for states in room]))

    def _feed(
        self,
        nodes: Sequence[_Node],
        visible: Any,
        room: Sequence[torch.Tensor],
        layers: Sequence[int],
        needs_head: bool,
    ) -> None:
        """One pass. Without the head, it ends at the deepest of the layers."""
        network, known = self._network, visible.shape[1] - len(nodes)
        positions = self._tensor([*range(known), *(node.position for node in nodes)])
        logits, states = torch.empty(0), {}

        def keep(layer: int, hidden: torch.Tensor) -> None:
            states[layer] = hidden
            if not needs_head and layer == max(layers):
                raise _EnoughLayers

        with self._lock, ExitStack() as hooks, suppress(_EnoughLayers):
            for layer in layers:
                hooks.enter_context(network.watch_hidden_states(layer, partial(keep, layer)))
            logits = network.model(
                input_ids=self._tensor([[node.token for node in nodes]]),
                position_ids=positions[None, known:],
                attention_mask=network.attention_mask(torch.from_numpy(visible), positions),
                cache=cache_over(room, known),
                use_cache=True,
                logits_to_keep=self._tensor([i for i, one in enumerate(nodes) if one.wants_logits]),
            ).logits[0]
        _record(nodes, logits, [states[layer] for layer in layers])

    def _tensor(self, numbers: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._network.model.device)


@torch.inference_mode()
def _score(
    prompts: Sequence[Choices], layers: Sequence[int], read: Callable[[_Node, Sequence[int]], None]
) -> list[LabelScores]:
    root, wanted = _Node(), []
    for prompt in prompts:
        path = root.extend(prompt.ids)
        path[-1].wants_states = bool(layers)
        endings = [path[prompt.shared].extend(ending) for ending in prompt.endings]
        for ending in endings:
            for node in ending[:-1]:
                node.wants_logits = True
        wanted.append((endings, path[-1]))
    if any(node.wants_logits or node.wants_states for node in root.descendants()):
        read(root, layers)
    return [
        LabelScores(
            np.array([sum(node.log_probability for node in one[1:]) for one in endings], float),
            last.states.copy() if layers else None,
        )
        for endings, last in wanted
    ]


def _reusable(root: _Node, tokens: Sequence[int]) -> list[_Node]:
    """The nodes that a cached prefix can stand in for: it has keys and values, but no outputs."""
    path, parent = [], root
    for token in tokens:
        node = parent.children.get(token)
        if node is None or node.wants_logits or node.wants_states or not node.children:
            break
        path.append(parent := node)
    return path


def _tree_mask(known: int, nodes: Sequence[_Node]) -> Any:
    """For each node, which columns are itself or its ancestors. The first `known` are a path."""
    visible = np.zeros((len(nodes), known + len(nodes)), bool)
    path = list(range(known))
    for row, node in enumerate(nodes):
        path[node.position :] = [known + row]
        if node.position and path[-2] >= known:
            visible[row] = visible[path[-2] - known]
        else:
            visible[row, : node.position] = True
        visible[row, known + row] = True
    return visible


def _record(nodes: Sequence[_Node], logits: torch.Tensor, states: Sequence[torch.Tensor]) -> None:
    """`logits` has a row for each node that wants them, and `states` a column for every node."""
    parents = [node for node in nodes if node.wants_logits]
    edges = [(row, child) for row, node in enumerate(parents) for child in node.children.values()]
    if edges:
        rows, tokens = [row for row, _ in edges], [child.token for _, child in edges]
        values = logits.log_softmax(1, dtype=torch.float32)[rows, tokens].tolist()
        for (_, child), value in zip(edges, values, strict=True):
            child.log_probability = value
    for column, node in enumerate(nodes):
        if node.wants_states:
            node.states = np.stack([one[0, column].float().cpu().numpy() for one in states])
