import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from ensprompt_chains.errors import InputError, MissingExtraError
from evaluators.metrics.base import Prediction
from evaluators.metrics.surface import BLEU, ChrF

sentences = st.lists(st.sampled_from(["the", "cat", "sat", "Öl", "{x}", ".", "\n"])).map(" ".join)
corpora = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6)


@pytest.mark.parametrize(
    ("metric", "direct"), [(BLEU(), sacrebleu.corpus_bleu), (ChrF(), sacrebleu.corpus_chrf)]
)
@given(corpus=corpora, seed=st.integers(0, 99))
def test_a_resample_scores_as_the_corpus_it_stands_for(metric, direct, corpus, seed):
    statistics = metric.statistics([Prediction("", *pair) for pair in corpus])
    draws = np.random.default_rng(seed).integers(len(corpus), size=(2, 3, len(corpus)))
    scores = metric.aggregate(statistics[draws].sum(axis=-2), len(corpus))
    assert scores.shape == (2, 3)
    for index in np.ndindex(2, 3):
        answers, targets = zip(*(corpus[i] for i in draws[index]), strict=True)
        assert scores[index] == pytest.approx(direct(answers, [targets]).score)


@pytest.mark.parametrize("metric", [BLEU(), ChrF()])
def test_no_answer_is_empty_text(metric, corpus_score):
    missing, empty = Prediction("Keine", None, "None"), Prediction("Keine", "", "None")
    assert (metric.statistics([missing]) == metric.statistics([empty])).all()
    assert corpus_score(metric, [missing]) == 0


@pytest.mark.parametrize("metric", [BLEU(), ChrF()])
def test_no_predictions_give_no_rows(metric):
    width = metric.statistics([Prediction("a", "b", "c")]).shape[1]
    assert metric.statistics([]).shape == (0, width)


def test_signatures_are_known_before_scoring():
    version = f"version:{sacrebleu.__version__}"
    assert BLEU().signature == f"bleu|nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|{version}"
    assert ChrF().signature == f"chrf|nrefs:1|case:mixed|eff:yes|nc:6|nw:0|space:no|{version}"


def test_items_may_differ_in_their_number_of_references(corpus_score):
    metric = ChrF()
    predictions = [Prediction("a", "one", "one"), Prediction("b", "two", ("other", "two"))]
    assert corpus_score(metric, predictions) == 100
    assert "nrefs:var" in metric.signature


def test_an_item_without_a_reference_is_refused():
    with pytest.raises(InputError, match="needs a reference for 'Hallo'"):
        ChrF().statistics([Prediction("Hallo", "Hello", ())])


@pytest.mark.parametrize(
    ("language", "tokenizer"),
    [("de", "13a"), ("zh", "zh"), ("ZH-Hant", "zh"), ("zho_Hans", "zh"), ("th", "char")],
)
def test_the_target_language_chooses_the_tokenizer(language, tokenizer):
    assert f"|tok:{tokenizer}|" in BLEU(language).signature


def test_chinese_is_split_into_characters(corpus_score):
    prediction = Prediction("", "我今天很高兴", "我今天很高兴啊")
    assert corpus_score(BLEU("zh"), [prediction]) == pytest.approx(100 * np.exp(1 - 7 / 6))


@pytest.mark.parametrize("language", ["ja", "ko"])
def test_a_missing_tokenizer_gives_the_install_command(language, monkeypatch):
    monkeypatch.setattr(f"sacrebleu.tokenizers.tokenizer_{language}_mecab.MeCab", None)
    with pytest.raises(MissingExtraError, match=rf'pip install "sacrebleu\[{language}\]"'):
        BLEU(language).prepare()
