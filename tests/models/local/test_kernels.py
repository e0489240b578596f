"""Each fast path is on where the CPU allows it, and a model works the same without it."""

import pytest
import torch
from transformers import DynamicLayer

PROMPTS = [
    f"The same opening, long enough to be worth sharing: {end}" for end in ("a", "bc", "d e")
]
ATTENTION = ("aten", "_scaled_dot_product_flash_attention_for_cpu")
LINEAR = ("mkldnn", "_linear_pointwise")
PACKING = ("mkldnn", "_reorder_linear_weight")
needs_avx = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs an x86 CPU"
)


def replace(monkeypatch, operator, wrapper):
    namespace, name = getattr(torch.ops, operator[0]), operator[1]
    stock = getattr(namespace, name)
    monkeypatch.setattr(namespace, name, lambda *args, **kwargs: wrapper(stock, *args, **kwargs))


@pytest.mark.parametrize("operator", [ATTENTION, pytest.param(LINEAR, marks=needs_avx)])
@pytest.mark.parametrize("name", ["llama", "mistral-long-window", "smollm"])
def test_the_fast_path_is_on(request, tiny, monkeypatch, operator, name):
    model, calls = request.getfixturevalue(name) if name == "smollm" else tiny(name), []
    if model.pipeline.model.device.type != "cpu":
        pytest.skip("these kernels are for CPUs")
    replace(monkeypatch, operator, lambda stock, *a, **k: calls.append(1) or stock(*a, **k))
    model.batch([PROMPTS[0] * 3 + end for end in "ab"], max_tokens=2)
    assert calls


@needs_avx
def test_onednn_is_on_in_bfloat16(tiny, monkeypatch):
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("needs a CPU with bfloat16")
    model, calls = tiny(dtype="bfloat16"), []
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
    assert tiny().batch(PROMPTS) == expected


def test_the_stock_cache_serves_if_ours_no_longer_fits_transformers(tiny, monkeypatch):
    expected = tiny().batch(PROMPTS)
    (ours,) = (one for one in DynamicLayer.__subclasses__() if "ensprompt" in one.__module__)
    monkeypatch.setattr(ours, "update", raising)
    assert tiny().batch(PROMPTS) == expected
