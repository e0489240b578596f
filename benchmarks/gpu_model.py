"""A Llama with random weights, its tokenizer, and few-shot work for it, all made in code.

Each word is one token, and the model can write nothing but words. So no reply ends early, and
every way of generating does the same work.
"""

import copy
import string
from random import Random
from typing import NamedTuple

import torch
from langchain_core.prompts import PromptTemplate
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from ensprompt_chains import BM25ExampleSelector, EnsemblePromptTemplate

NOT_WORDS = ["<unk>", "<s>", "</s>", "<pad>", *string.printable]
SHOTS = 8


class Work(NamedTuple):
    title: str
    items: int
    question_words: int
    reply_tokens: int
    is_fixed: bool = False
    is_batch: bool = True


class Size(NamedTuple):
    shape: dict
    generation: list[Work]
    scoring: Work
    labels: int


def _shape(words, width, inner, layers, heads):
    return {
        "vocab_size": words,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "max_position_embeddings": 4096,
    }


LLAMA_7B = Size(
    _shape(32_000, 4096, 11_008, 32, 32),
    [
        Work("a batch with reasoning, fixed examples", 64, 24, 64, is_fixed=True),
        Work("a batch of short answers, different examples", 64, 40, 8),
        Work("single calls, different examples", 4, 24, 48, is_batch=False),
    ],
    Work("label scoring", 8, 40, 2),
    labels=77,
)
TINY = Size(
    # SiLU by its other name, which our CPU kernels pass over: so the GPU's code is what runs.
    _shape(2000, 64, 128, 2, 2) | {"hidden_act": "swish"},
    [work._replace(items=2, question_words=4, reply_tokens=4) for work in LLAMA_7B.generation],
    Work("label scoring", 2, 4, 2),
    labels=5,
)


def make_tokenizer(size):
    pieces = [*NOT_WORDS, *(f" w{number}" for number in range(size - len(NOT_WORDS)))]
    core = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r" w\d+|[\s\S]"), "isolated")
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    core.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="<pad>"
    )


@torch.no_grad()
def make_llama(shape, device):
    """With the stock initialization, replies soon loop, and our drafts would guess them all.

    Here the last token stays loud in every layer, and attention is sharp enough that the rest of
    the prompt changes the scores by far more than rounding does.
    """
    torch.manual_seed(0)
    config = LlamaConfig(**shape, bos_token_id=1, eos_token_id=2, pad_token_id=3)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    depth = config.num_hidden_layers**-0.5
    gains = {"q_proj": 2, "o_proj": 2 * depth, "down_proj": depth}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.normal_(std=gains.get(name.split(".")[-1], 1) * layer.in_features**-0.5)
    model.get_input_embeddings().weight.normal_()
    model.get_output_embeddings().weight[: len(NOT_WORDS)] = 0
    return model


def twin(model):
    """The same weights in memory, in modules that the other's settings do not reach."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


class Writer:
    """Random texts. Each turn has the same lengths in other words, so no cache holds its answer."""

    def __init__(self, tokenizer, turn=0):
        self._random, self._turn = Random(0), turn
        self._words = len(tokenizer) - len(NOT_WORDS)

    def text(self, about):
        count = self._random.randint(about - about // 2, about + about // 2)
        numbers = self._random.choices(range(self._words), k=count)
        return " ".join(f"w{(number + self._turn) % self._words}" for number in numbers)

    def few_shot(self, work):
        """A prompt template, and the inputs for it."""
        pool = [
            {"question": self.text(work.question_words), "answer": self.text(work.reply_tokens)}
            for _ in range(SHOTS if work.is_fixed else 10 * SHOTS * work.items)
        ]
        selector = BM25ExampleSelector(pool, k=SHOTS, input_keys=["question"])
        template = EnsemblePromptTemplate(
            **({"examples": pool} if work.is_fixed else {"example_selector": selector}),
            example_prompt=PromptTemplate.from_template("Q: {question}\nA: {answer}"),
            suffix="Q: {question}\nA:",
            input_variables=["question"],
            format="vanilla",
        )
        return template, [{"question": self.text(work.question_words)} for _ in range(work.items)]
