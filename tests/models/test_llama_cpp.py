"""Label scores from llama.cpp's real server, against a plain forward pass of the same weights."""

import os
from pathlib import Path

import numpy as np
import pytest
from langchain_core.prompt_values import StringPromptValue
from llama_server import PROGRAM, llama_server, write_gguf

from ensprompt_chains import ModelError, load_model
from ensprompt_chains.models.faults import fault_of
from ensprompt_chains.models.registry import backend_for

pytestmark = pytest.mark.download
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def checkpoint():
    if not PROGRAM:
        required = os.environ.get("CI") == "true"
        (pytest.fail if required else pytest.skip)("needs llama-server: .ci/llama-cpp")
    from huggingface_hub import hf_hub_download

    names = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    return [Path(hf_hub_download(NAME, name)) for name in names][-1].parent


@pytest.fixture(scope="module")
def model(checkpoint, tmp_path_factory):
    model = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(checkpoint, model)
    with llama_server(model, "--ctx-size", "4096", "--threads", "1", "--no-warmup") as url:
        yield load_model("openai:smollm", base_url=url, max_tokens=16, max_retries=0)


@pytest.fixture(scope="module")
def next_token(checkpoint):
    """The probabilities of single tokens, after a prompt and the start of the reply."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    network = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)

    def probabilities(prompt, start, tokens):
        turns = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        with torch.no_grad():
            logits = network(**tokenizer(text + start, return_tensors="pt")).logits[0, -1]
        ids = [token for [token] in tokenizer(tokens).input_ids]
        return logits[ids].softmax(0).numpy()

    return probabilities


def score(model, prompt, labels):
    [scores] = backend_for(model).score([StringPromptValue(text=prompt)], [labels])
    return np.exp(scores.log_probabilities)


@pytest.mark.parametrize("question", ["Is the sky blue?", "Can pigs fly?"])
def test_the_constraint_leaves_the_probabilities_as_they_are(model, next_token, question):
    prompt = f"{question} Answer Yes or No."
    expected = next_token(prompt, "", ["Yes", "No"])
    assert score(model, prompt, [" Yes\n", " No\n"]) == pytest.approx(expected, abs=0.02)


def test_labels_that_begin_alike_are_told_apart(model, next_token):
    prompt = "Name a place in the United States whose name begins with New."
    scores = score(model, prompt, ["New York", "New Orleans", "New England"])
    expected = next_token(prompt, "New", [" York", " Orleans", " England"])
    assert scores == pytest.approx(expected, abs=0.02)
    assert scores[1] / scores[2] == pytest.approx(expected[1] / expected[2], rel=0.1)


def test_odd_labels_that_the_model_would_never_write_get_scores(model):
    scores = score(model, "Tell a story.", ['say "hi"', "back\\slash", "возврат", "返金 🎉"])
    assert scores.sum() == pytest.approx(1)
    assert scores.max() > scores.min() > 0


def test_a_prompt_that_is_too_long_counts_against_itself(model):
    [error] = backend_for(model).score([StringPromptValue(text="word " * 5000)], [["Yes", "No"]])
    assert isinstance(error, ModelError)
    assert "context size" in str(error)
    assert fault_of(error) == "rejected"
