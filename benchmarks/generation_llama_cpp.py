"""llama.cpp's server as a peer, with the checkpoint in bfloat16.

Build it for this processor (`cmake -DGGML_NATIVE=ON`): a packaged build is several times slower.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx
import torch
from transformers.utils import cached_file

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from llama_server import llama_server, write_gguf

TOKENS_PER_SLOT = 1536
UNIFIED = "--kv-unified --no-cache-idle-slots"
_folder = tempfile.TemporaryDirectory()


@cache
def model_file(name):
    path = Path(_folder.name, f"{Path(name).name}.gguf")
    write_gguf(Path(cached_file(name, "config.json")).parent, path, bfloat16=True)
    return path


def drafting(match, length):
    """Its own prompt lookup, which is off by default."""
    sizes = f"--spec-ngram-simple-size-n {match} --spec-ngram-simple-size-m {length}"
    return f"--spec-type ngram-simple {sizes}"


@contextmanager
def llama_cpp(program, name, slots, flags):
    """A new server, so that it remembers no prompt of an earlier run."""
    options = f"--threads {torch.get_num_threads()} --parallel {slots} {flags}"
    options += f" --ctx-size {slots * TOKENS_PER_SLOT}"
    with (
        llama_server(model_file(name), *options.split(), program=program) as url,
        httpx.Client(base_url=url.removesuffix("/v1"), timeout=None, trust_env=False) as client,
        ThreadPoolExecutor(slots) as pool,
    ):

        def generate(prompts, stops, max_tokens):
            def complete(prompt):
                request = {"prompt": prompt, "stop": stops, "n_predict": max_tokens}
                request |= {"temperature": 0, "top_k": 1, "samplers": ["top_k"]}
                return client.post("/completion", json=request).raise_for_status().json()["content"]

            return list(pool.map(complete, prompts))

        yield generate
