import json

import numpy as np
import pytest
import torch
from langchain_core.prompts import PromptTemplate
from transformers import AutoModelForCausalLM, AutoTokenizer

from ensprompt_chains import ERRPromptTemplate, InputError
from evaluators import analyze_attention, attention_weights

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The second noun also stands in an earlier example, where a string search would find it.
EXAMPLES = [
    {"q": "an orchard", "a": "trees"},
    {"q": "sea", "a": "salt water"},
    {"q": "sky", "a": "air"},
]


def template(**options):
    example = PromptTemplate.from_template("Q: {q}\nA: {a}")
    return ERRPromptTemplate(
        examples=EXAMPLES,
        example_prompt=example,
        suffix="Q: {q}\nA:",
        example_separator="\n",
        **options,
    )


def test_weights_equal_a_direct_computation(smollm):
    pieces = [
        *("Examples with similar", " harpsichord", ":\n"),
        *("Q: an orchard\nA: trees", "\n", "Q: sea\nA: salt water", "\n"),
        *("Examples with similar", " orchard", ":\n"),
        *("Q: sky\nA: air", "\nConsider the following input.\nQ: sun\nA:"),
    ]
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    encoded = [tokenizer.encode(piece) for piece in pieces]
    ids = [token for piece in encoded for token in piece]
    edges = np.cumsum([0, *map(len, encoded)])
    rendering = template(nouns=("harpsichord", "orchard")).render({"q": "sun"})
    assert ids == tokenizer.encode(rendering.text)
    assert len(encoded[1]) > 1
    network = AutoModelForCausalLM.from_pretrained(
        NAME, attn_implementation="eager", dtype=torch.float32
    )
    with torch.no_grad():
        layers = network(torch.tensor([ids]), output_attentions=True).attentions
    expected = []
    for layer in layers:
        matrix, a, b = layer[0].mean(0).numpy(), edges[1], edges[8]
        first, second, third = (matrix[edges[i] : edges[i + 1]].mean(0) for i in (3, 5, 10))
        expected.append(
            [(first[a] + second[a]) / 2, third[a], third[b], matrix[-1, a], matrix[-1, b]]
        )

    before = smollm.invoke("The capital of France is")
    assert attention_weights(smollm, rendering) == pytest.approx(np.array(expected), rel=2e-3)
    assert smollm.invoke("The capital of France is") == before


@pytest.mark.download
def test_the_command_prints_the_functions_table_and_plots(ensprompt, tmp_path):
    plot = tmp_path / "layers.png"
    done = ensprompt(
        "attention",
        "demo",
        "--model",
        f"huggingface:{NAME}",
        "--limit",
        2,
        "--plot",
        plot,
        "--json",
    )
    table = analyze_attention("demo", f"huggingface:{NAME}", limit=2).table

    assert list(table) == ["word-syntax", "err"]
    assert table["err"] != table["word-syntax"]
    assert json.loads(done.stdout)["err"] == pytest.approx(table["err"], rel=1e-3)
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formats": ["vanilla"]}, "Choose from: word-syntax"),
        ({"k": 1}, "two headed groups"),
        ({}, "local model"),
    ],
)
def test_what_cannot_be_analyzed_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        analyze_attention("demo", "openai:any", limit=1, **options)
