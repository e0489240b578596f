"""Scores continuations of prompts, reading each distinct token once.

Prompts and continuations go into one trie. It is fed depth first, a few hundred tokens a pass,
under a mask that shows each token only its ancestors. Between passes the cache keeps only the
path to the next token.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np
import torch

from ensprompt_chains.concurrency import raise_if_cancelled
from ensprompt_chains.models.backend import LabelScores
from ensprompt_chains.models.huggingface.encoding import Choices
from ensprompt_chains.models.huggingface.kv_cache import Prefix, PrefixCache
from ensprompt_chains.models.huggingface.network import Network
from ensprompt_chains.models.huggingface.passes import Outputs, Pass, Request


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

    @property
    def is_wanted(self) -> bool:
        return self.wants_logits or self.wants_states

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


class Scorer:
    """Shares the scheduler's cached prefixes, and takes turns with it a pass at a time."""

    def __init__(self, network: Network, prefixes: PrefixCache, lock: Lock) -> None:
        self._network, self._prefixes, self._lock = network, prefixes, lock

    def score(self, prompts: Sequence[Choices], depths: Sequence[float]) -> list[LabelScores]:
        layers = [max(round(depth * self._network.layer_count), 1) for depth in depths]
        longest = max(prompt.longest for prompt in prompts)
        is_tree = self._network.can_feed(longest) and (self._network.gives_states or not layers)
        return _score(prompts, layers, self._read_tree if is_tree else self._read_paths)

    def _read_paths(self, root: _Node, layers: Sequence[int]) -> None:
        """The stock way: a plain forward pass for each path from the root to a leaf."""
        model = self._network.model
        path: list[_Node] = []
        for node in root.descendants():
            path[node.position :] = [node]
            if any(child.children or child.wants_states for child in node.children.values()):
                continue
            raise_if_cancelled()
            wanted = [one for one in path if one.is_wanted]
            rows = [one.position - len(path) for one in wanted]
            with self._lock:
                output = model(
                    input_ids=torch.tensor([[one.token for one in path]], device=model.device),
                    use_cache=False,
                    logits_to_keep=-min(rows),
                    output_hidden_states=bool(layers),
                )
            states = [output.hidden_states[layer][0, rows] for layer in layers]
            _record(wanted, Outputs(output.logits[0, rows], states))

    def _read_tree(self, root: _Node, layers: Sequence[int]) -> None:
        network, nodes = self._network, list(root.descendants())
        request = Request(logits=any(node.wants_logits for node in nodes), layers=layers)
        depth = None if request.logits else max(layers)
        held = len(network.sample_states) if depth is None else 2 * depth
        sources = [Prefix([], []), *self._prefixes.with_states(held)]
        source = max(sources, key=lambda one: len(_reusable(root, one.tokens)))
        path = _reusable(root, source.tokens)
        nodes = list(root.descendants(first=source.tokens))[len(path) :]
        passes = -(-len(nodes) // network.tokens_per_tree_pass)
        size = -(-len(nodes) // passes)
        cache = network.new_cache(1, max(node.position for node in nodes) + size, depth)
        cache.copy_in(0, source, len(path))

        for start in range(0, len(nodes), size):
            raise_if_cancelled()
            new = nodes[start : start + size]
            path = path[: new[0].position]
            batch = _tree_pass(len(path), new)
            with self._lock:
                outputs = network.feed(batch, cache, request=request)
            _record([node for node in new if node.is_wanted], outputs)
            # Move the path to the last token to the front, where the next pass expects it.
            kept = np.flatnonzero(batch.visible[-1])
            in_place = int((kept == np.arange(len(kept))).sum())
            moved = torch.from_numpy(kept[in_place:])
            for states in cache.states if len(moved) else ():
                states[:, :, in_place : len(kept)] = states[:, :, moved]
            fed = path + new
            path = [fed[column] for column in kept]
        with self._lock:
            last = cache.prefix(0, [node.token for node in path])
            self._prefixes.add(last, network.token_budget() // 2)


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
    if any(node.is_wanted for node in root.descendants()):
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
        if node is None or node.is_wanted or not node.children:
            break
        path.append(parent := node)
    return path


def _tree_pass(known: int, nodes: Sequence[_Node]) -> Pass:
    """Each node sees itself and its ancestors. The first `known` columns are a path."""
    visible = np.zeros((len(nodes), known + len(nodes)), bool)
    path = list(range(known))
    for row, node in enumerate(nodes):
        path[node.position :] = [known + row]
        if node.position and path[-2] >= known:
            visible[row] = visible[path[-2] - known]
        else:
            visible[row, : node.position] = True
        visible[row, known + row] = True
    return Pass(
        tokens=np.array([node.token for node in nodes]),
        rows=np.zeros(len(nodes), np.int64),
        columns=known + np.arange(len(nodes)),
        positions=np.array([*range(known), *(node.position for node in nodes)]),
        visible=visible,
        wanted=np.flatnonzero([node.is_wanted for node in nodes]),
    )


def _record(nodes: Sequence[_Node], outputs: Outputs) -> None:
    """The outputs have a row for each of the nodes."""
    parents = [(row, node) for row, node in enumerate(nodes) if node.wants_logits]
    edges = [(row, child) for row, node in parents for child in node.children.values()]
    if edges:
        rows, tokens = [row for row, _ in edges], [child.token for _, child in edges]
        values = outputs.logits.log_softmax(1, dtype=torch.float32)[rows, tokens].tolist()
        for (_, child), value in zip(edges, values, strict=True):
            child.log_probability = value
    for row, node in enumerate(nodes):
        if node.wants_states:
            node.states = np.stack([one[row].float().cpu().numpy() for one in outputs.states])
