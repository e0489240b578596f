import string
from functools import cache

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from ensprompt_chains import load_model
from ensprompt_chains.models.registry import backend_for

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    "[{{ m.role }}] {{ m.content | trim }}\n{% endfor %}[reply]"
)
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = SMALL | {"intermediate_size": 64, "num_key_value_heads": 2, "max_position_embeddings": 256}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
# No size fills a vector or a tile, and a head is wider than one.
ODD = {"hidden_size": 42, "intermediate_size": 37, "head_dim": 70, "num_hidden_layers": 3}
ODD |= {"num_attention_heads": 7, "num_key_value_heads": 1, "max_position_embeddings": 2048}
QWEN_WINDOW = LLAMA | {"use_sliding_window": True, "sliding_window": 12}
ARCHITECTURES = {
    "llama": ("llama", LLAMA),
    "mistral-short-window": ("mistral", LLAMA | {"sliding_window": 12}),
    "mistral-window-ends-mid-reply": ("mistral", LLAMA | {"sliding_window": 70}),
    "mistral-long-window": ("mistral", LLAMA | {"sliding_window": 200}),
    "llama-odd": ("llama", ODD | {"attention_bias": True, "mlp_bias": True}),
    "qwen2": ("qwen2", LLAMA),
    "qwen2-unused-window": ("qwen2", QWEN_WINDOW | {"max_window_layers": 2}),
    "qwen2-mixed-windows": ("qwen2", QWEN_WINDOW | {"max_window_layers": 1}),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 12, "num_key_value_heads": 4}),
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
# A hook on its layers keeps a model from being fused, so these take the masked path on any CPU.
HOOKED = ["llama+hook", "llama-odd+hook", "qwen3+hook"]
HOOKED += ["mistral-short-window+hook", "mistral-window-ends-mid-reply+hook"]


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


@pytest.fixture(params=[*ARCHITECTURES, *HOOKED])
def architecture(request):
    return request.param


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    @cache
    def save(architecture="llama", seed=0, *, repetitive=False):
        kind, shape = ARCHITECTURES[architecture]
        tokenizer = llama_like_tokenizer()
        tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        # With large, untied weights a reply depends on all of its prompt.
        weights = {"initializer_range": 0.3, "tie_word_embeddings": False}
        config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **shape, **tokens, **weights)
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            model = AutoModelForCausalLM.from_config(config)
            # Biases begin as zeros and norms as ones, which would hide a mistake in their use.
            for weight in model.parameters() if "odd" in architecture or "qwen" in kind else ():
                if weight.ndim == 1:
                    weight.data += 0.3 * torch.randn_like(weight)
        with torch.no_grad():
            # Replies of stray bytes or special tokens would all read alike.
            head = model.get_output_embeddings().weight
            head[:3] = head[-256:] = 0
            if repetitive:  # It writes only "a" and "b", so that many drafts are right.
                head[5], head[:4], head[6:] = -head[4], 0, 0
        folder = tmp_path_factory.mktemp(architecture)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    def load(architecture="llama", weights=0, *, repetitive=False, **options):
        architecture, _, hook = architecture.partition("+")
        folder = tiny_folder(architecture, weights, repetitive=repetitive)
        model = load_model(f"huggingface:{folder}", **{"max_tokens": 10, "device": "cpu"} | options)
        if hook:
            model.pipeline.model.model.norm.register_forward_hook(lambda *_: None)
        return model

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
def before_each_pass():
    """Calls a function with each pass's tokens: padded rows, or one row if the layers are fused."""
    hooks = []

    def watch(model, function):
        backend_for(model).load()  # The passes that try its fast paths are left out.
        embedding = model.pipeline.model.get_input_embeddings()
        hooks.append(embedding.register_forward_pre_hook(lambda _, inputs: function(inputs[0])))
        return model

    yield watch
    for hook in hooks:
        hook.remove()


@pytest.fixture
def passes(before_each_pass):
    """Records the shape of each pass's tokens."""

    def watch(model):
        shapes = []
        before_each_pass(model, lambda tokens: shapes.append(tuple(tokens.shape)))
        return shapes

    return watch


@pytest.fixture
def saying(tiny):
    """A model whose next reply is the given text and then the end token."""

    def load(text, special=(), **options):
        model = tiny(**{"max_tokens": 120} | options)
        if special:
            model.pipeline.tokenizer.add_tokens(list(special), special_tokens=True)
            size = len(model.pipeline.tokenizer)
            model.pipeline.model.resize_token_embeddings(size, mean_resizing=False)
        tokens = [*model.get_token_ids(text), model.pipeline.tokenizer.eos_token_id]
        network, ends, prompt_ends = model.pipeline.model, [], []

        def note_end(_, args, kwargs):
            ends.append(int(kwargs.get("position_ids", args[-1]).max()))

        def dictate(_, inputs, logits):
            """A pass's logits are those of its last tokens, from the prompt's last in the first."""
            if len(ends) == 1:
                prompt_ends[:] = [ends[0] + 1 - len(logits[0])]
            for back, row in enumerate(logits[0].unbind()[::-1]):
                row[tokens[min(ends[-1] - back - prompt_ends[0], len(tokens) - 1)]] = 1e4

        network.model.rotary_emb.register_forward_pre_hook(note_end, with_kwargs=True)
        backend_for(model).load()
        ends.clear()
        network.get_output_embeddings().register_forward_hook(dictate)
        return model

    return load
