import asyncio
from functools import cache
from itertools import takewhile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage
from langchain_core.prompt_values import ChatPromptValue, StringPromptValue
from transformers import AutoModelForCausalLM

from ensprompt_chains import InputError, load_model
from ensprompt_chains.concurrency import run_in_thread
from ensprompt_chains.models.registry import backend_for

EXAMPLES = "Q: sky?\nA: blue\n\nQ: grass?\nA: green\n\nQ: "
PROMPTS = [f"{EXAMPLES}{thing}?\nA:" for thing in ("ink", "a ripe lemon", "ink")] + ["x", EXAMPLES]
LABELS = [" card\n", " card fee\n", " cards\n", " card", "z", " card\n"]
DEPTHS = (0.5, 1.0)
NO_TREE_MASK = ("bloom-alibi", "lfm2-hybrid", "mamba-recurrent", "gpt-neo-own-window")


@cache
def stock(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@torch.no_grad()
def plain(model, text, labels, depths=DEPTHS, special=True):
    """A forward pass for each label, on a copy of the model that we never touched."""
    network, tokenizer = stock(model.model_id), model.pipeline.tokenizer
    prompt, *rows = (tokenizer.encode(text + x, add_special_tokens=special) for x in ["", *labels])
    shared = len(list(takewhile(lambda at: len(set(at)) == 1, zip(prompt, *rows, strict=False))))
    scores = []
    for row in rows:
        table = network(torch.tensor([row])).logits[0].log_softmax(1)
        scores.append(sum(table[at - 1, row[at]].item() for at in range(shared, len(row))))
    states = network(torch.tensor([prompt]), output_hidden_states=True).hidden_states
    return scores, np.array([states[round(d * (len(states) - 1))][0, -1].numpy() for d in depths])


def score(model, texts, labels, depths=DEPTHS):
    prompts = [StringPromptValue(text=text) for text in texts]
    return backend_for(model).score(prompts, [labels] * len(texts), depths=depths)


def assert_equal(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-3)


def assert_plain(model, texts, labels, depths=DEPTHS):
    for text, found in zip(texts, score(model, texts, labels, depths), strict=True):
        assert_equal(found, plain(model, text, labels, depths))


@pytest.fixture(scope="module", params=["llama", "llama+hook"])
def llama(request, tiny):
    return tiny(request.param)


@pytest.fixture(scope="module")
def gpt2():
    return load_model("huggingface:openai-community/gpt2", device="cpu")


def test_every_architecture_matches_a_plain_pass(tiny, architecture, passes):
    model = tiny(architecture)
    fed = passes(model)
    assert_plain(model, PROMPTS, LABELS)
    assert (len(fed) > 1) == (architecture in NO_TREE_MASK)
    assert_plain(model, PROMPTS, [], depths=(0.5,))
    assert_plain(model, [EXAMPLES * 3], LABELS)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 20, 130]), st.text("ab", min_size=1, max_size=90)), max_size=7
    ),
    st.lists(st.text("ab", max_size=12), max_size=5),
    st.sampled_from([(0.5,), (1.0, 0.5)]),
)
def test_no_mix_of_prompts_labels_or_history_changes_a_score(llama, parts, labels, depths):
    assert_plain(llama, [(EXAMPLES * 4)[:shared] + own for shared, own in parts], labels, depths)


@pytest.mark.parametrize("family", ["llama-odd", "llama-odd+hook"])
def test_states_at_every_depth_after_passes_that_want_nothing(tiny, family):
    model = tiny(family)
    for number, depths in enumerate([[1 / 3], [2 / 3], [1], [1, 1 / 3, 2 / 3]]):
        for labels in ([], LABELS):
            assert_plain(model, [f"{number}{len(labels)}{EXAMPLES * 14}"], labels, depths)


def test_each_prompt_has_its_own_labels_over_many_tries(llama):
    texts = [f"{EXAMPLES}{number * 37 % 150}" for number in range(150)]
    labels = [LABELS[number % 7 :][:2] for number in range(150)]
    found = backend_for(llama).score(
        [StringPromptValue(text=t) for t in texts], labels, depths=DEPTHS
    )
    for row in range(0, 150, 9):
        assert_equal(found[row], plain(llama, texts[row], labels[row]))


@pytest.mark.parametrize("name", ["smollm", "gpt2"])
@pytest.mark.parametrize(
    ("end", "labels"),
    [
        ("Label:", [" card\n", " card fee\n", " cards\n"]),
        ("Label: ", ["card\n", "1\n"]),
        ("Label: re", ["fund", " fund"]),
        ("Label:\n", ["\nyes", "猫🐈"]),
    ],
)
@pytest.mark.download
def test_real_tokenizers_at_the_boundary(request, name, end, labels):
    model = request.getfixturevalue(name)
    assert_plain(model, [f"Text: {'I was charged twice. ' * 3}\n{end}"], labels, depths=(0.7, 1.0))


@given(
    st.text("ab1 \n:é", min_size=1, max_size=9), st.integers(1, 40), st.text("ab1 \n:é", max_size=6)
)
def test_tokens_are_those_of_the_joined_text(smollm, gpt2, piece, repeats, label):
    text = "Start: " + piece * repeats
    for model in (smollm, gpt2):
        ids, shared, (ending,) = model.encoder.encode_choices(text, [label])
        assert ids[:shared] + ending == model.get_token_ids(text + label)


@pytest.mark.download
def test_a_label_that_would_swallow_the_whole_prompt_still_has_a_probability(gpt2):
    (found,) = score(gpt2, ["re"], ["fund", "d"])
    assert (found.log_probabilities < 0).all()


def test_in_a_chat_a_label_opens_the_reply_and_its_newline_ends_the_turn(smollm):
    prompt = ChatPromptValue(messages=[HumanMessage("Is it red?")])
    (found,) = backend_for(smollm).score([prompt], [[" Yes\n", " No"]], depths=[1])
    text = smollm.pipeline.tokenizer.apply_chat_template(
        [{"role": "user", "content": "Is it red?"}], tokenize=False, add_generation_prompt=True
    )
    assert_equal(found, plain(smollm, text, ["Yes<|im_end|>", "No"], [1]))


@pytest.mark.parametrize(
    ("turn", "opening", "prompt", "label"),
    [
        ("[/INST] {} </s>", "[/INST]", "Hi[/INST]", " yes </s>"),
        ("A:<think></think>{}</s>\n", "A:", "HiA:<think></think>", "yes</s>"),
        ("A:{}</s>", "A:<think>", "HiA:", "yes</s>"),
        ("A:{}", "A:<think></think>", "HiA:<think></think>", "yes</s>"),
    ],
)
def test_a_label_stands_where_the_template_puts_an_answer(tiny, turn, opening, prompt, label):
    model = tiny(chat=True)
    model.pipeline.tokenizer.chat_template = (
        "{{ messages[0].content }}{% if add_generation_prompt %}" + opening + "{% else %}"
    ) + (turn.format("{{ messages[1].content }}") + "{% endif %}")
    assert_equal(score(model, ["Hi"], [" yes\n"])[0], plain(model, prompt, [label], special=False))


def test_each_distinct_token_is_read_once_and_the_head_runs_only_where_needed(tiny, passes):
    model, heads = tiny(), []
    fed = passes(model)
    model.pipeline.model.lm_head.register_forward_pre_hook(lambda _, x: heads.append(x[0].shape[1]))
    score(model, [EXAMPLES + "1:", EXAMPLES + "2:"], ["ab\n", "ac\n"])
    assert (fed, heads) == ([(1, 1 + len(EXAMPLES) + 2 * len("1:abc"))], [2 * len(":abc")])


def test_prefixes_are_shared_across_calls_and_with_generation(tiny, llama, passes):
    model = tiny()
    model.invoke(EXAMPLES + "1:")
    fed = passes(model)
    assert_plain(model, [EXAMPLES + "2:"], ["a", "b"])
    assert_plain(model, [EXAMPLES + "2:3:"], ["a", "b"])
    assert model.invoke(EXAMPLES + "2:3:4") == llama.invoke(EXAMPLES + "2:3:4")
    assert fed[:3] == [(1, 2), (1, 2), (1, 1)]


def test_hidden_states_alone_skip_the_later_layers_and_the_head(tiny, llama, passes):
    model, ran = tiny(), []
    network = model.pipeline.model
    for name, module in {"layer": network.model.layers[1].mlp, "head": network.lm_head}.items():
        module.register_forward_hook(lambda *_, name=name: ran.append(name))
    fed = passes(model)
    ran.clear()
    assert_plain(model, [EXAMPLES + "1"], [], depths=[0.5])
    assert_plain(model, [EXAMPLES + "2"], [], depths=[0.5])
    assert (ran, fed[1:]) == ([], [(1, 1)])
    assert_plain(model, [EXAMPLES + "3"], [], depths=[1])
    assert ran == ["layer"]
    score(model, ["Another, read by one layer"], [], depths=[0.5])
    assert model.invoke("Another, read by one layer") == llama.invoke("Another, read by one layer")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_that_ignores_the_mask_gets_plain_passes(tiny, passes, dtype):
    model = tiny(dtype=dtype)
    with torch.no_grad():  # So that the context counts for less than rounding could.
        for layer in model.pipeline.model.model.layers:
            layer.self_attn.o_proj.weight *= 1 if dtype == "float32" else 0.003
    model.pipeline.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"attention_mask": None}), with_kwargs=True
    )
    fed = passes(model)
    score(model, PROMPTS, LABELS)
    assert len(fed) > 1
    if dtype == "float32":
        assert_plain(model, PROMPTS, LABELS)


def test_a_model_whose_layers_cannot_be_watched_still_gives_states(tiny):
    model = tiny()
    model.pipeline.model.model.layers[1].register_forward_pre_hook(
        lambda _, args, kwargs: ((), kwargs | {"hidden_states": args[0]}), with_kwargs=True
    )
    assert_plain(model, PROMPTS, LABELS)


def test_half_precision_is_close_and_takes_the_tree_mask(tiny, llama, passes):
    model = tiny(dtype="bfloat16")
    fed = passes(model)
    (half,), (full,) = (score(one, PROMPTS[:1], LABELS) for one in (model, llama))
    np.testing.assert_allclose(half.log_probabilities, full.log_probabilities, rtol=0.05)
    assert (half.hidden_states.dtype, len(fed)) == (np.float32, 1)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_in_float32_matches_a_plain_pass(tiny, architecture):
    model = tiny(architecture, device="cuda", dtype="float32")
    assert_plain(model, [f"{number}{EXAMPLES}" for number in range(30)], LABELS)


def test_nothing_asked_gives_nothing(llama):
    assert backend_for(llama).score([], []) == []
    ((scores, states),) = score(llama, ["A:"], [], depths=())
    assert (scores.shape, states) == ((0,), None)


@pytest.mark.parametrize(
    ("text", "labels", "depths", "message"),
    [
        ("a" * 250, ["b" * 6], (), "have 257 tokens, but .* holds 256"),
        ("a", "label", (), "a list of continuations"),
        ("a", ["b"], (12,), "shares of the layers"),
    ],
)
def test_bad_input(llama, text, labels, depths, message):
    with pytest.raises(InputError, match=message):
        score(llama, [text], labels, depths)


def test_cancelled_scoring_stops(tiny, passes):
    model = tiny()
    fed = passes(model)

    async def cancel():
        texts = [f"{number} {EXAMPLES * 5}" for number in range(2000)]
        task = asyncio.create_task(run_in_thread(score, model, texts, LABELS))
        while not (fed or task.done()):
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])
        done = len(fed)
        await asyncio.sleep(0.3)
        return len(fed) - done

    assert asyncio.run(cancel()) <= 1
