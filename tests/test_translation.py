import pytest
from fake_models import ScriptedChat, ScriptedLLM

from ensprompt_chains import InputError, Selection, translation_chain, translation_recipe

PAIRS = [
    ("Der Zug kommt heute spät.", "The train is late today."),
    ("Der Zug kommt.", "The train is coming."),
    ("Der Hund schläft.", "The dog is sleeping."),
    ("Ein Bus hält.", "A bus stops."),
]
GERMAN = {"source_language": "de", "target_language": "en"}


@pytest.mark.parametrize(
    ("layout", "model", "reply"),
    [
        ("alpaca", ScriptedLLM, " It rains.\nGerman: Es schneit."),
        ("alpaca", ScriptedLLM, "\nIt rains.\nThis is a remark."),
        ("xglm", ScriptedLLM, "It rains.\n###\nEs schneit. = It snows."),
        ("xglm", ScriptedLLM, "It rains. ### Es schneit."),
        ("alpaca", ScriptedChat, "English: It rains."),
        ("alpaca", ScriptedChat, "German: Es regnet.\nEnglish: It rains."),
        ("alpaca", ScriptedChat, "<think>\nHm.\n</think>\n\nSure!\n\nIt rains."),
        ("alpaca", ScriptedChat, "Here is the translation:\n\nIt rains.\n\nAnything else?"),
    ],
)
def test_only_the_translation_is_returned(layout, model, reply):
    chain = translation_chain(model(respond=lambda _: reply), PAIRS, layout=layout, **GERMAN)

    assert chain.batch(["Es regnet.", {"source": "Es regnet."}]) == ["It rains."] * 2


def test_each_group_ends_with_its_best_and_unusable_pairs_are_skipped():
    model = ScriptedLLM(respond=str)
    unusable = [("Der Zug kommt heute spät " * 25, "long"), ("Der Zug kommt heute spät", " ")]
    translation_chain(model, unusable + PAIRS, format="vanilla", **GERMAN).invoke(
        "Der Zug kommt\nheute spät"
    )
    sources = [line.removeprefix("German: ") for line in model.seen[0].splitlines()[1::2]]

    assert sources == [PAIRS[i][0] for i in (1, 0, 3, 2)] + ["Der Zug kommt heute spät"]


@pytest.mark.parametrize(
    ("code", "name"), [("ja", "Japanese"), ("deu", "German"), ("pt-BR", "Portuguese (Brazil)")]
)
def test_any_language_is_named_in_english(code, name):
    selector = Selection(selector="fixed").build([])

    assert f"\n{name}: x\nSwahili:" in translation_recipe(code, "sw").build(selector).format(
        source="x"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_language": "Klingonese"}, "ISO 639"),
        ({"layout": "llama"}, "Choose from: alpaca, xglm"),
        ({"selector": "bm26"}, "Choose from: fixed, random, bm25"),
        ({"pairs": ["ab"]}, "Pair 0"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        translation_chain(ScriptedChat(), **{"pairs": PAIRS} | GERMAN | options)


def test_a_local_model_translates(smollm):
    pairs = [("Bonjour.", "Hello."), ("Merci.", "Thank you."), ("Le chat dort.", "The cat sleeps.")]
    translation = translation_chain(
        smollm, pairs, source_language="fr", target_language="en"
    ).invoke("Le chat est noir.")

    assert "cat" in translation
    assert "\n" not in translation
