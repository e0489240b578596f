"""Each fast path is on where the CPU allows it, and a model works the same without it."""

import ctypes
import os
import subprocess
import sys

import pytest
import torch
from transformers import AttentionInterface, AttentionMaskInterface, DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ensprompt_chains.models.registry import backend_for

PROMPTS = [
    f"The same opening, long enough to be worth sharing: {end}" for end in ("a", "bc", "d e")
]
ATTENTION = ("aten", "_scaled_dot_product_flash_attention_for_cpu")
LINEAR = ("mkldnn", "_linear_pointwise")
PACKING = ("mkldnn", "_reorder_linear_weight")
needs_avx = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs an x86 CPU"
)
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def network_of(model):
    backend_for(model).load()
    return model.weights.scheduler().network


def replace(monkeypatch, operator, wrapper):
    namespace, name = getattr(torch.ops, operator[0]), operator[1]
    stock = getattr(namespace, name)
    monkeypatch.setattr(namespace, name, lambda *args, **kwargs: wrapper(stock, *args, **kwargs))


def test_which_architectures_are_fused(tiny, architecture):
    is_llama_like = architecture.startswith(("llama", "mistral", "qwen"))
    is_plain = not architecture.endswith(("+hook", "mixed-windows"))
    assert network_of(tiny(architecture)).is_fused == (HAS_AVX512 and is_llama_like and is_plain)


def test_a_real_model_is_fused(smollm):
    is_cpu = smollm.pipeline.model.device.type == "cpu"
    assert network_of(smollm).is_fused == (HAS_AVX512 and is_cpu)


@pytest.mark.parametrize("operator", [ATTENTION, pytest.param(LINEAR, marks=needs_avx)])
@pytest.mark.parametrize("name", ["llama+hook", "mistral-window-ends-mid-reply+hook"])
def test_the_masked_path_has_its_kernels(tiny, monkeypatch, operator, name):
    model, calls = tiny(name), []
    network_of(model)
    replace(monkeypatch, operator, lambda stock, *a, **k: calls.append(1) or stock(*a, **k))
    model.batch(PROMPTS, max_tokens=2)
    assert calls


@needs_avx
def test_onednn_is_on_in_bfloat16(tiny, monkeypatch):
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("needs a CPU with bfloat16")
    model, calls = tiny(dtype="bfloat16"), []
    network_of(model)
    replace(monkeypatch, LINEAR, lambda stock, *args: calls.append(1) or stock(*args))
    model.invoke("A:")
    assert calls


def missing(stock, *args, **kwargs):
    return torch.ops.aten.no_such_operator(*args, **kwargs)


def raising(stock, *args, **kwargs):
    raise TypeError("its arguments have changed")


def wrong(stock, first, *args, **kwargs):
    return stock(-first, *args, **kwargs)


@pytest.mark.parametrize("operator", [ATTENTION, LINEAR, PACKING])
@pytest.mark.parametrize("fault", [missing, raising, wrong])
def test_the_fallback_gives_the_same_replies(tiny, monkeypatch, operator, fault):
    expected = tiny().batch(PROMPTS)
    replace(monkeypatch, operator, fault)
    assert tiny().batch(PROMPTS) == tiny("llama+hook").batch(PROMPTS) == expected


@pytest.mark.parametrize("lacking", ["numba", "OpenMP"])
def test_a_model_is_not_fused_without_what_that_needs(tiny, monkeypatch, recwarn, lacking):
    expected, model = tiny().batch(PROMPTS), tiny()
    for name in [name for name in sys.modules if ".huggingface.fused." in name]:
        monkeypatch.delitem(sys.modules, name)
    if lacking == "numba":
        monkeypatch.setitem(sys.modules, "numba", None)
    else:
        monkeypatch.setattr(ctypes, "CDLL", lambda _: object())
    recwarn.clear()
    assert model.batch(PROMPTS) == expected
    assert not network_of(model).is_fused
    assert not recwarn


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.skipif(not HAS_AVX512, reason="needs a CPU with AVX-512")
def test_the_process_that_compiles_the_loops_computes_what_later_ones_do(tmp_path):
    script = (
        "from ensprompt_chains import load_model\n"
        "name = 'huggingface:HuggingFaceTB/SmolLM2-135M-Instruct'\n"
        "model = load_model(name, dtype='bfloat16', device='cpu')\n"
        "print(model.score(['One and two make three. ' * 20], [['Four', 'One']]))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert any(tmp_path.rglob("*.nbc"))
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == first


@pytest.mark.parametrize("threads", [2, 5])
def test_any_number_of_threads_gives_the_same_replies(tiny, threads):
    model, before = tiny("llama-odd", max_tokens=3), torch.get_num_threads()
    expected = [model.batch(PROMPTS), model.invoke("a")]
    torch.set_num_threads(threads)
    try:
        model = tiny("llama-odd", max_tokens=3)
        assert [model.batch(PROMPTS), model.invoke("a")] == expected
        assert network_of(model).is_fused == HAS_AVX512
    finally:
        torch.set_num_threads(before)


def test_the_stock_cache_serves_if_ours_no_longer_fits_transformers(tiny, monkeypatch):
    expected = tiny().batch(PROMPTS)
    (ours,) = (one for one in DynamicLayer.__subclasses__() if "ensprompt" in one.__module__)
    monkeypatch.setattr(ours, "update", raising)
    assert tiny("llama+hook").batch(PROMPTS) == expected


class Adapter(torch.nn.Module):
    """With the switch that PEFT's layers have."""

    def __init__(self, base):
        super().__init__()
        self.base, self._disable_adapters = base, False

    def forward(self, input):
        return self.base(input) * (1 if self._disable_adapters else -1)


def adapt(network):
    attention = network.model.layers[0].self_attn
    attention.v_proj = Adapter(attention.v_proj)


def prune(network):
    mlp = network.model.layers[0].mlp
    for layer in (mlp.gate_proj, mlp.up_proj):
        layer.weight = torch.nn.Parameter(layer.weight[:20].clone())
    mlp.down_proj.weight = torch.nn.Parameter(mlp.down_proj.weight[:, :20].clone())


def attend_otherwise(network):
    """It differs only on longer texts, so that no trial on a few tokens can tell."""

    def attention(module, query, key, value, *args, **kwargs):
        value = torch.cat([value[:, :, :8], -value[:, :, 8:]], 2)
        return sdpa_attention_forward(module, query, key, value, *args, **kwargs)

    AttentionInterface.register("otherwise", attention)
    AttentionMaskInterface.register("otherwise", sdpa_mask)
    network.set_attn_implementation("otherwise")


CHANGES = {
    "a hook": lambda network: network.model.layers[0].register_forward_hook(lambda *x: -x[2]),
    "a pre-hook": lambda network: network.model.layers[0].mlp.register_forward_pre_hook(
        lambda _, inputs: -inputs[0]
    ),
    "a method": lambda network: setattr(network.model.layers[0].mlp, "forward", torch.sin),
    "an adapter": adapt,
    "pruning": prune,
    "the attention": attend_otherwise,
}


def stock_reply(model, prompt):
    tokenizer = model.pipeline.tokenizer
    inputs = tokenizer(prompt, return_tensors="pt")
    output = model.pipeline.model.generate(**inputs, max_new_tokens=10, do_sample=False)
    return tokenizer.decode(output[0], skip_special_tokens=True).removeprefix(prompt)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["llama", "llama+hook"])
def test_a_change_to_the_layers_of_a_used_model_counts(tiny, name, change):
    model = tiny(name)
    before = model.invoke(PROMPTS[0])
    CHANGES[change](model.pipeline.model)
    assert before != model.invoke(PROMPTS[0]) == stock_reply(model, PROMPTS[0])
    assert not network_of(model).is_fused


def test_one_hook_in_the_place_of_another_and_then_none(tiny):
    model = tiny()
    before, layer = model.invoke(PROMPTS[0]), model.pipeline.model.model.layers[0]
    for hook in (lambda *x: -x[2], lambda *x: x[2].flip(-1)):
        with layer.register_forward_hook(hook):
            assert model.invoke(PROMPTS[0]) == stock_reply(model, PROMPTS[0])
    assert model.invoke(PROMPTS[0]) == before
    assert network_of(model).is_fused == HAS_AVX512


def test_an_adapter_can_be_switched_off(tiny):
    model = tiny()
    before = model.invoke(PROMPTS[0])
    adapt(model.pipeline.model)
    assert model.invoke(PROMPTS[0]) != before
    model.pipeline.model.model.layers[0].self_attn.v_proj._disable_adapters = True
    assert model.invoke(PROMPTS[0]) == before


def test_hooks_on_the_ends_and_recorded_outputs_rebuild_nothing(tiny):
    model, shapes = tiny(), set()
    before, network = network_of(model), model.pipeline.model
    network(torch.tensor([[5, 6]]), output_hidden_states=True)
    for end in (network.get_input_embeddings(), network.get_output_embeddings()):
        end.register_forward_hook(lambda _, inputs, output: shapes.add(output.ndim))
    model.batch(PROMPTS)
    assert network_of(model) is before
    assert shapes == {3}
