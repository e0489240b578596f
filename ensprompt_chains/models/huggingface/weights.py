"""Digests of a local model's weights, which can change while its name stays the same."""

import os
from hashlib import file_digest
from pathlib import Path
from typing import Any

from xxhash import xxh3_128


def digest_of_checkpoint(source: str, **hub: Any) -> str:
    """The commit of a model on the hub, or a digest of every file in a model's folder."""
    from transformers.utils.hub import cached_file, extract_commit_hash

    config = str(cached_file(source, "config.json", **hub))
    if not Path(source).is_dir():
        return str(extract_commit_hash(config, None))
    hasher = xxh3_128()
    for path in sorted(filter(Path.is_file, Path(config).parent.iterdir())):
        hasher.update(os.fsencode(path.name))
        with path.open("rb") as file:
            file_digest(file, lambda: hasher)
    return hasher.hexdigest()


def digest_of_pipeline(pipeline: Any) -> str:
    """Of the model as it is in memory, where it may have been trained since it was loaded."""
    import torch

    model, tokenizer = pipeline.model, pipeline.tokenizer
    settings = [
        model.config.to_json_string(),
        model.generation_config,
        [one for one in vars(pipeline).values() if isinstance(one, dict | str)],
        sorted(tokenizer.get_vocab().items()),
        tokenizer.special_tokens_map,
        tokenizer.chat_template,
    ]
    hasher = xxh3_128(ascii(settings).encode())
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
            hasher.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()
