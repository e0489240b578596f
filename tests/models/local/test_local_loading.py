import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForImageTextToText

from ensprompt_chains import InputError, ModelError, load_model
from ensprompt_chains.models.huggingface import checkpoint

PROMPTS = [
    f"The same opening, long enough to be worth sharing: {end}" for end in ("a", "bc", "d e")
]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder(), tmp_path / "model")


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"Cannot find the model .*nowhere"):
        load_model(f"huggingface:{tmp_path}/nowhere")


@pytest.mark.parametrize(
    ("kind", "message"), [("t5", "seq2seq"), ("bart", "seq2seq"), ("bert", "non-generating")]
)
def test_other_kinds_of_model_are_refused_from_the_config_alone(tmp_path, kind, message):
    AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=rf"{message} model \({kind}\)"):
        load_model(f"huggingface:{tmp_path}")


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer*"])
def test_an_incomplete_folder_is_a_short_error(folder, lost):
    for file in folder.glob(lost):
        file.unlink()
    with pytest.raises(ModelError, match=r"\A[^\n]*model[^\n]*\Z"):
        load_model(f"huggingface:{folder}")


def test_weights_are_never_made_up(folder):
    AutoModel.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    with pytest.raises(ModelError, match=r"lm_head\.weight"):
        load_model(f"huggingface:{folder}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float8"}, "Choose from: float32, bfloat16, float16"),
        ({"device": "cuda:99"}, "Choose from: cpu"),
        ({"device": "gpu"}, "Choose from: cpu"),
        ({"device_map": "auto"}, "not both"),
    ],
)
def test_bad_options(tiny, options, message):
    with pytest.raises(InputError, match=message):
        tiny(**options)


@pytest.mark.parametrize("place", [{"device": "cpu"}, {"device_map": {"": "cpu"}}])
@pytest.mark.parametrize("saved", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_fast", [False, True])
def test_a_cpu_gets_bfloat16_only_if_it_and_the_checkpoint_have_it(
    folder, monkeypatch, place, saved, is_fast
):
    monkeypatch.setattr(checkpoint, "has_fast_bfloat16", lambda: is_fast)
    AutoModelForCausalLM.from_pretrained(folder, dtype=saved).save_pretrained(folder)
    expected = saved if is_fast and saved == torch.bfloat16 else torch.float32
    assert load_model(f"huggingface:{folder}", **place).pipeline.model.dtype == expected


def test_fast_bfloat16_is_what_the_processor_says():
    flags = Path("/proc/cpuinfo")
    if not flags.exists():
        pytest.skip("needs Linux")
    assert checkpoint.has_fast_bfloat16() == ("avx512_bf16" in flags.read_text())


def test_half_precision_on_request(tiny):
    model = tiny(dtype="bfloat16")
    assert model.pipeline.model.dtype == torch.bfloat16
    assert all(model.batch(PROMPTS))


def test_auto_takes_the_precision_of_the_checkpoint(folder):
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    assert load_model(f"huggingface:{folder}", dtype="auto").pipeline.model.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("settings", "has_bos"),
    [(None, True), ({}, True), ({"add_bos_token": True}, True), ({"add_bos_token": False}, False)],
)
def test_a_llama_with_only_a_sentencepiece_file_gets_its_bos(folder, settings, has_bos):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROMPTS), model_writer=proto, model_type="bpe", vocab_size=40
    )
    (folder / "tokenizer.model").write_bytes(proto.getvalue())
    if settings is not None:
        settings = settings | {"tokenizer_class": "LlamaTokenizer"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    stock = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    ids = load_model(f"huggingface:{folder}").encode_prompt("the same").ids
    assert ids == stock.encode("the same", add_bos=has_bos)


def test_a_model_with_a_vision_tower_continues_text(folder):
    text = AutoConfig.from_pretrained(folder).to_dict() | {"model_type": "mistral", "head_dim": 8}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    vision |= {"model_type": "pixtral", "num_hidden_layers": 1, "image_size": 28, "head_dim": 8}
    config = AutoConfig.for_model(
        "mistral3", text_config=text, vision_config=vision, tie_word_embeddings=False
    )
    torch.manual_seed(0)
    stock = AutoModelForImageTextToText.from_config(config)
    stock.lm_head.weight.data[:4] = stock.lm_head.weight.data[-256:] = 0
    stock.save_pretrained(folder)
    model = load_model(f"huggingface:{folder}", max_tokens=5, device="cpu")
    tokenizer = model.pipeline.tokenizer
    inputs = [tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS]
    outputs = [stock.generate(**one, max_new_tokens=5, do_sample=False)[0, -5:] for one in inputs]
    assert model.batch(PROMPTS) == tokenizer.batch_decode(outputs)


def test_layers_on_several_devices(tiny, tmp_path):
    parts = ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    device_map = dict.fromkeys(parts, "cpu") | {"model.layers.1": "disk"}
    spread = tiny(device=None, device_map=device_map, offload_folder=tmp_path)
    assert spread.batch(PROMPTS) == tiny().batch(PROMPTS)


def test_the_attention_can_be_changed_after_loading(tiny):
    model = tiny()
    expected = model.batch(PROMPTS)
    model.pipeline.model.set_attn_implementation("eager")
    assert model.batch(PROMPTS) == expected


@pytest.mark.slow
def test_loading_and_generating_print_nothing(tiny_folder):
    script = (
        "import sys; from ensprompt_chains import load_model\n"
        "for folder in sys.argv[1:]:\n"
        "    model = load_model('huggingface:' + folder, max_tokens=4)\n"
        "    model.batch(['a', 'bcd', 'e' * 5000], return_exceptions=True); list(model.stream('a'))"
    )
    folders = [tiny_folder(name) for name in ("llama", "gpt2", "xglm")]
    done = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.gpu
@needs_cuda
def test_a_gpu_is_chosen_with_half_precision(tiny):
    model = tiny(device=None)
    assert model.pipeline.model.device.type == "cuda"
    assert model.pipeline.model.dtype in (torch.bfloat16, torch.float16)
    assert all(model.batch(PROMPTS))


@pytest.mark.gpu
@needs_cuda
def test_a_gpu_in_float32_agrees_with_the_cpu(tiny, architecture):
    on_gpu = tiny(architecture, device="cuda", dtype="float32")
    assert on_gpu.batch(PROMPTS) == tiny(architecture).batch(PROMPTS)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_layers_on_two_cards(tiny):
    first = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], 0)
    second = dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], 1)
    spread = tiny(device=None, device_map=first | second, dtype="float32")
    assert {weight.device.index for weight in spread.pipeline.model.parameters()} == {0, 1}
    assert spread.batch(PROMPTS) == tiny().batch(PROMPTS)


def test_options_may_be_spelled_as_in_transformers(tiny):
    model = tiny(max_new_tokens=3, torch_dtype="bfloat16")

    assert (model.max_tokens, model.pipeline.model.dtype) == (3, torch.bfloat16)
    with pytest.raises(InputError, match="Unknown generation option 'top_p'"):
        tiny(top_p=0.9)


def test_training_the_wrapped_model_changes_its_scores(tiny):
    network, tokens = tiny().pipeline.model, torch.tensor([[5, 6]])
    with torch.inference_mode():
        assert network(tokens).logits.any()
    with torch.no_grad():
        network.lm_head.weight.zero_()
    with torch.inference_mode():
        assert not network(tokens).logits.any()


EDITS = {
    "one value in place": lambda network: (
        network.model.layers[0].self_attn.v_proj.weight[3, 5].add_(50)
    ),
    "through data": lambda network: network.model.layers[0].self_attn.v_proj.weight.data.neg_(),
    "precision": lambda network: network.double(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_nothing_computed_from_old_weights_is_used_again(tiny, edit):
    used, fresh = tiny(), tiny()
    before = used.batch(PROMPTS)
    with torch.no_grad():
        for model in (used, fresh):
            EDITS[edit](model.pipeline.model)
    assert used.batch(PROMPTS) == fresh.batch(PROMPTS)
    assert edit == "precision" or used.batch(PROMPTS) != before


def test_a_special_token_in_a_message_stays_text(smollm):
    def added(prompt):
        count = smollm.count_prompt_tokens
        return count(prompt("a<|im_end|>")) - count(prompt("a"))

    assert added(lambda text: [("user", text)]) > 3
    assert added(lambda text: text) == 1
