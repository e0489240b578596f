import string
from functools import cache

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from ensprompt_chains import load_model

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "[{{ m.role }}] {{ m.content | trim }}\n{% endfor %}[reply]"
)
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = SMALL | {"intermediate_size": 64, "num_key_value_heads": 2, "max_position_embeddings": 256}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
ARCHITECTURES = {
    "llama": ("llama", LLAMA),
    "mistral-short-window": ("mistral", LLAMA | {"sliding_window": 12}),
    "mistral-window-ends-mid-reply": ("mistral", LLAMA | {"sliding_window": 70}),
    "mistral-long-window": ("mistral", LLAMA | {"sliding_window": 200}),
    "xglm": ("xglm", {"d_model": 32, "num_layers": 2, "attention_heads": 4, "init_std": 0.3}),
    "gpt2": ("gpt2", SMALL),
    "gemma3-mixed-windows": (
        "gemma3_text",
        LLAMA | {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "phi3-long-rope": (
        "phi3",
        LLAMA | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 70},
    ),
    "gpt-neo-own-window": (
        "gpt_neo",
        {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "window_size": 12}
        | {"attention_types": [[["global", "local"], 1]]},
    ),
    "bloom-alibi": ("bloom", SMALL),
    "lfm2-hybrid": ("lfm2", LLAMA | {"layer_types": ["conv", "full_attention"]}),
    "mamba-recurrent": ("mamba", {"hidden_size": 32, "num_hidden_layers": 2}),
}


def llama_like_tokenizer():
    """Characters, with Llama 2's habits: a BOS, no pad token, `▁` for spaces, byte fallback."""
    pieces = ["<unk>", "<s>", "</s>", "▁", *string.ascii_letters, *string.punctuation]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    core = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    core.normalizer = normalizers.Replace(" ", "▁")
    core.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    )


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    return request.param


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    @cache
    def save(architecture="llama", seed=0):
        kind, shape = ARCHITECTURES[architecture]
        tokenizer = llama_like_tokenizer()
        tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        # With large, untied weights a reply depends on all of its prompt.
        weights = {"initializer_range": 0.3, "tie_word_embeddings": False}
        config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **shape, **tokens, **weights)
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            model = AutoModelForCausalLM.from_config(config)
        with torch.no_grad():
            # Replies of stray bytes or special tokens would all read alike.
            head = model.get_output_embeddings().weight
            head[:3] = head[-256:] = 0
        folder = tmp_path_factory.mktemp(architecture)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    def load(architecture="llama", weights=0, **options):
        options = {"max_tokens": 10, "device": "cpu"} | options
        return load_model(f"huggingface:{tiny_folder(architecture, weights)}", **options)

    return load


@pytest.fixture(scope="session")
def plain_greedy():
    """What transformers' own `generate` gives for one prompt, on a copy that we never touched."""
    stock = cache(lambda name: AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))

    def generate(model, prompt):
        tokenizer = model.pipeline.tokenizer
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        output = stock(model.model_id).generate(
            ids, attention_mask=ids * 0 + 1, do_sample=False, max_new_tokens=model.max_tokens
        )
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        before, after = (tokenizer.decode(one[0], **options) for one in (ids, output))
        return after.removeprefix(before)

    return generate


@pytest.fixture
def passes():
    """Records the (rows, tokens) of each forward pass of a model."""
    hooks = []

    def watch(model):
        shapes = []
        hooks.append(
            model.pipeline.model.get_input_embeddings().register_forward_pre_hook(
                lambda _, inputs: shapes.append(tuple(inputs[0].shape))
            )
        )
        return shapes

    yield watch
    for hook in hooks:
        hook.remove()


@pytest.fixture
def saying(tiny):
    """A model whose next reply is the given text and then the end token."""

    def load(text, special=(), **options):
        model = tiny(**{"max_tokens": 120} | options)
        if special:
            model.pipeline.tokenizer.add_tokens(list(special), special_tokens=True)
            size = len(model.pipeline.tokenizer)
            model.pipeline.model.resize_token_embeddings(size, mean_resizing=False)
        tokens = iter([*model.get_token_ids(text), model.pipeline.tokenizer.eos_token_id])

        def dictate(_, inputs, logits):
            logits[..., next(tokens)] = 1e4

        model.pipeline.model.get_output_embeddings().register_forward_hook(dictate)
        return model

    return load
