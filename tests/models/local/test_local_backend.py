import copy
import gc
import pickle
import shutil
import weakref

import pytest
import torch
import transformers
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline

from ensprompt_chains import InputError, ModelError, load_model
from ensprompt_chains.errors import ModelUnavailableError
from ensprompt_chains.models.huggingface.checkpoint import digest_of_checkpoint
from ensprompt_chains.models.registry import backend_for, create_model


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder(), tmp_path / "model")


@pytest.fixture
def create(folder):
    return lambda **options: create_model(
        f"huggingface:{folder}", **{"max_tokens": 10, "device": "cpu"} | options
    )


@pytest.fixture
def loads(monkeypatch):
    """A weak reference to each set of weights that is loaded."""
    references, stock = [], transformers.AutoModelForCausalLM.from_pretrained

    def record(*args, **kwargs):
        loaded = stock(*args, **kwargs)
        references.append(weakref.ref(loaded[0]))
        return loaded

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", record)
    return references


def identity(model):
    return backend_for(model).identity()


def test_weights_load_on_the_first_call_and_only_once(create, tiny, loads):
    model = create()
    backend = backend_for(model)
    before = backend.identity()
    assert (backend.count_tokens("four"), backend.max_prompt_tokens) == (5, 246)
    assert "LocalModel" in repr(model)
    assert not loads

    replies = [model.invoke("A:"), model.bind(max_tokens=3).invoke("A:")]
    assert len(loads) == 1
    assert backend.identity() == before
    assert replies == [tiny().invoke("A:"), tiny(max_tokens=3).invoke("A:")]


def test_a_missing_template_fails_before_any_weights_load(create, folder, loads):
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match="no chat template"):
        create(chat=True)
    assert not loads


def test_release_frees_the_weights_of_every_copy_until_the_next_call(create, loads):
    model = create()
    bound, copied = model.bind(max_tokens=3), model.model_copy()
    reply = bound.invoke("A:")
    copied.invoke("A:")
    backend_for(bound.with_retry()).release()
    assert [one() for one in loads] == [None]
    assert bound.invoke("A:") == reply


def test_weights_that_the_user_may_have_changed_are_not_released(create, folder, loads):
    eager, touched = load_model(f"huggingface:{folder}"), create()
    assert len(loads) == 1
    touched.pipeline.model.lm_head.weight.data.zero_()
    for model in (eager, touched):
        backend_for(model).release()
    gc.collect()
    assert all(one() for one in loads)
    assert not touched.pipeline.model.lm_head.weight.any()


def test_it_is_pickled_without_weights(create, loads):
    model = create()
    reply = model.invoke("A:")
    sent = pickle.loads(pickle.dumps(model))
    assert (identity(sent), len(loads)) == (identity(model), 1)
    assert (sent.invoke("A:"), len(loads)) == (reply, 2)


@pytest.mark.parametrize("use", [identity, copy.deepcopy, lambda model: model.invoke("A:")])
def test_a_late_load_refuses_other_files(create, folder, tiny_folder, use):
    model = create()
    use(model)
    backend_for(model).release()
    shutil.copytree(tiny_folder("llama", 1), folder, dirs_exist_ok=True)
    with pytest.raises(ModelError, match="differs from what the run began with"):
        model.invoke("A:")
    errors = model.batch(["a", "b"], return_exceptions=True)
    assert [type(error) for error in errors] == [ModelUnavailableError] * 2


def test_a_device_is_checked_only_where_the_weights_load(create):
    model = pickle.loads(pickle.dumps(create(device="cuda:63")))
    assert identity(model)["device"] == "cuda"
    with pytest.raises(ModelUnavailableError, match="no device 'cuda:63'"):
        model.invoke("A:")


def test_template_options_are_part_of_the_identity(create):
    assert identity(create(enable_thinking=False)) == identity(create()) | {
        "chat_template_kwargs": {"enable_thinking": False}
    }


def test_replies_follow_a_change_that_only_the_identity_shows(tiny):
    used, fresh = tiny(), tiny()
    before = used.invoke("A:")
    for model in (used, fresh):
        model.pipeline.model.lm_head.weight.data[5, 5:7] = torch.tensor([1e3, -1e3])
    identity(used)
    assert used.invoke("A:") == fresh.invoke("A:") != before


def test_the_identity_by_files_is_that_of_the_first_release(create, folder, tmp_path):
    model = create(dtype="bfloat16", revision="main", token="secret", cache_dir=tmp_path, seed=3)
    assert identity(model) == {
        "provider": "huggingface",
        "weights": digest_of_checkpoint(str(folder)),
        "device": "cpu",
        "max_tokens": 10,
        "temperature": 0.0,
        "seed": 3,
        "chat": False,
        "dtype": "bfloat16",
        "revision": "main",
    }


@pytest.fixture
def cpu_with_bfloat16(folder, monkeypatch):
    """Makes the checkpoint one in bfloat16, and gives a switch for the processor."""
    config = folder / "config.json"
    config.write_text(config.read_text().replace("float32", "bfloat16"))
    name = "ensprompt_chains.models.huggingface.checkpoint.has_fast_bfloat16"
    return lambda has_it: monkeypatch.setattr(name, lambda: has_it)


def test_the_identity_names_the_precision_however_it_was_chosen(create, cpu_with_bfloat16):
    cpu_with_bfloat16(False)
    full = identity(create())
    cpu_with_bfloat16(True)
    assert identity(create()) == identity(create(dtype="bfloat16")) == full | {"dtype": "bfloat16"}
    assert identity(create(dtype="float32")) == identity(create(torch_dtype=torch.float32)) == full


@pytest.mark.parametrize("has_it", [False, True])
def test_a_worker_on_another_processor_keeps_the_precision(create, cpu_with_bfloat16, has_it):
    cpu_with_bfloat16(has_it)
    sent = pickle.dumps(create())
    cpu_with_bfloat16(not has_it)
    assert (pickle.loads(sent).pipeline.model.dtype == torch.bfloat16) == has_it


CHANGES = {
    "a weight": lambda p: p.model.lm_head.weight.data[5, 5].add_(1),
    "vocabulary": lambda p: p.tokenizer.add_tokens(["new"]),
    "template": lambda p: setattr(p.tokenizer, "chat_template", "{{ messages }}"),
    "end tokens": lambda p: setattr(p.model.generation_config, "eos_token_id", [2, 9]),
    "configuration": lambda p: setattr(p.model.config, "rms_norm_eps", 0.1),
    "precision": lambda p: p.model.to(torch.bfloat16),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_identity_in_memory_follows_what_changes_a_reply(tiny, change):
    model = tiny()
    before = identity(model)
    CHANGES[change](model.pipeline)
    assert identity(model)["weights"] != before["weights"]


def test_the_identity_in_memory_survives_a_move_and_an_upgrade(tiny, folder, monkeypatch):
    before = identity(tiny())
    assert set(before) - {"weights", "max_tokens", "temperature", "seed", "chat"} == {
        "provider",
        "dtype",
    }
    to_dict = transformers.LlamaConfig.to_dict
    upgrade = {"transformers_version": "99.0", "new_option": 7}
    monkeypatch.setattr(transformers.LlamaConfig, "to_dict", lambda self: to_dict(self) | upgrade)
    moved = load_model(f"huggingface:{folder}", max_tokens=10, device="cpu")
    moved.pipeline.model.config.architectures = ["Renamed"]
    assert identity(moved) == before


def test_a_stock_pipeline_is_known_by_its_weights_and_set_options(tiny_folder):
    def stock(weights=0, **options):
        folder = str(tiny_folder("llama", weights))
        pipeline = transformers.pipeline("text-generation", folder, device="cpu", **options)
        return HuggingFacePipeline(pipeline=pipeline)

    models = [stock(), stock(1), stock(max_new_tokens=3), stock(return_full_text=False)]
    models.append(ChatHuggingFace(llm=models[0], tokenizer=models[0].pipeline.tokenizer))
    assert all(backend_for(model).is_local for model in models)
    assert len({repr(identity(model)) for model in models}) == len(models)
    assert identity(stock()) == identity(models[0])
    assert "temperature" not in identity(models[0])["generation"]
