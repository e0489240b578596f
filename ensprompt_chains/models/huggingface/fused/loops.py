"""What a layer does to each token alone, between its matrix products."""

from typing import Any

import numpy as np

from ensprompt_chains.models.huggingface.fused.simd import exp, kernel, narrow, widen
from ensprompt_chains.models.huggingface.fused.threads import launcher, on_threads, own_share


@kernel
def _add_and_norm(hidden: Any, update: Any, scale: Any, epsilon: float, out: Any) -> None:
    for token in own_share(len(hidden)):
        squares = np.float32(0)
        for i in range(len(scale)):
            hidden[token, i] += widen(update[token, i])
            squares += hidden[token, i] * hidden[token, i]
        factor = np.float32((squares / len(scale) + epsilon) ** -0.5)
        for i in range(len(scale)):
            out[token, i] = narrow(hidden[token, i] * factor * scale[i], out)


@kernel
def _swiglu(gate_and_up: Any, out: Any) -> None:
    width = out.shape[1]
    for token in own_share(len(out)):
        gates, ups = gate_and_up[token, :width], gate_and_up[token, width:]
        for i in range(width):
            gate = widen(gates[i])
            out[token, i] = narrow(gate / (np.float32(1) + exp(-gate)) * widen(ups[i]), out)


_add_and_norm_on_threads, _swiglu_on_threads = on_threads(_add_and_norm), on_threads(_swiglu)


@launcher
def add_and_norm(threads: int, *arguments: Any) -> None:
    """Add the update to the hidden states, and write their RMS norm."""
    _add_and_norm_on_threads(threads, arguments)


@launcher
def swiglu(threads: int, *arguments: Any) -> None:
    _swiglu_on_threads(threads, arguments)
