import csv
import json
import string
import weakref
import zlib
from functools import cache

import pytest

from evaluators import load_study

TEAMS = ["billing", "account", "returns", "shipping"]


@pytest.fixture(scope="session")
def answer():
    """A reply that depends on every byte of the prompt."""
    teams, crc32 = TEAMS, zlib.crc32
    return lambda prompt: teams[crc32(prompt.encode()) % len(teams)]


@pytest.fixture
def server(server, answer):
    server.respond = answer
    return server


@pytest.fixture
def write_study(tmp_path, server):
    """Writes a study of `items` tickets in two formats, by default on the scripted server."""

    def write_rows(name, numbers):
        with (tmp_path / name).open("w", newline="") as file:
            rows = [(f"Order {i} lacks item {i * 7 % 31}", TEAMS[i % 4]) for i in numbers]
            csv.writer(file).writerows([("ticket", "team"), *rows])

    def table(fields):
        return "".join(f"{name} = {json.dumps(value)}\n" for name, value in fields.items())

    def write(*models, items=20, **fields):
        write_rows("tickets.csv", range(items))
        write_rows("pool.csv", range(9000, 9020))
        text = table({"selectors": "random"} | fields)
        text += "[[tasks]]\n" + table(
            {"data": "tickets.csv", "examples": "pool.csv", "embeddings": "none"}
        )
        for model in models or [{}]:
            hosted = {} if "model" in model else {"model": "openai:m", "base_url": server.url}
            text += "[[models]]\n" + table(hosted | model)
        (tmp_path / "study.toml").write_text(text)
        return tmp_path / "study.toml"

    return write


@pytest.fixture
def study(write_study):
    return lambda *models, **fields: load_study(write_study(*models, **fields))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def stored():
    """Every prompt of a run, with its reply."""
    from evaluators.store.database import open_store

    def read(findings):
        with open_store(findings.folder, to_run=False) as store:
            cells = [cell for result in findings.results for cell in result.cells]
            trials = [one for cell in cells for one in store.trials(cell, with_prompts=True)]
        return [(one.prompt, one.reply) for one in trials]

    return read


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """Saves a random two-layer model that reads and writes single characters."""
    import torch
    from tokenizers import Tokenizer, decoders, models, processors
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    pieces = ["<unk>", "<s>", "</s>", *string.ascii_letters, *string.digits, *" :.,"]
    core = Tokenizer(models.BPE({one: i for i, one in enumerate(pieces)}, [], unk_token="<unk>"))
    core.decoder = decoders.Fuse()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    template = "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}.{% endfor %}reply:"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )

    @cache
    def save(seed=0, context=1024):
        shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        config = LlamaConfig(
            vocab_size=len(pieces),
            num_hidden_layers=2,
            max_position_embeddings=context,
            initializer_range=0.5,
            **shape,
        )
        folder = tmp_path_factory.mktemp("tiny")
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            LlamaForCausalLM(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture
def local(tiny_folder):
    """A study's entry for a tiny model."""
    return lambda **shape: {"model": f"huggingface:{tiny_folder(**shape)}", "max_tokens": 4}


@pytest.fixture
def loads(monkeypatch):
    """A weak reference to each model that was loaded, and how many were alive at that time."""
    from transformers import AutoModelForCausalLM

    loaded, real = [], AutoModelForCausalLM.from_pretrained

    def watched(*args, **kwargs):
        alive = sum(reference() is not None for reference, _ in loaded)
        model, report = real(*args, **kwargs)
        loaded.append((weakref.ref(model), alive))
        return model, report

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", watched)
    return loaded
