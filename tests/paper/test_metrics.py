import csv

import pytest
import sacrebleu

from evaluators import BLEU, ChrF, Comet, Prediction

# A source, a translation, and two references.
SENTENCES = [
    ("Die Fähre geht um 9:30.", "The ferry goes at 9:30.", "The ferry leaves at 9:30.",
     "At 9:30, the ferry goes."),
    ("„Nein“, sagte Bo.", '"No," Bo said to the crew.', "“No,” said Bo to the crew.",
     '"No," Bo said.'),
    ("Feigen kosten 1.250,50 €.", "figs cost €1,250.50 a ton", "Figs cost €1,250.50 a ton.",
     "A ton of figs costs 1,250.50 euros."),
    ("Das Café ist zu.", "", "The café is shut.", "The well-known cafe is closed today."),
]  # fmt: skip
SACREBLEU = {"bleu": sacrebleu.corpus_bleu, "chrf": sacrebleu.corpus_chrf}


class WMT22:
    """The German-English outputs of four WMT22 systems, and their published scores."""

    def __init__(self, folder):
        self.folder = folder
        rows = csv.DictReader(self.lines("published_scores.tsv"), delimiter="\t")
        self.published = {(row["system"], row["metric"]): float(row["score"]) for row in rows}

    def lines(self, name):
        text = (self.folder / f"wmt22.de-en.{name}").read_text(encoding="utf-8")
        return text.removesuffix("\n").split("\n")

    def predictions(self, system, reference):
        a, b = self.lines("ref.A.en"), self.lines("ref.B.en")
        targets = {"A": a, "B": b, "all": zip(a, b, strict=True)}[reference]
        rows = zip(self.lines("source.de"), self.lines(f"hyp.{system}.en"), targets, strict=True)
        return [Prediction(*row) for row in rows]


@pytest.fixture(scope="session")
def wmt22(shared_data):
    return WMT22(shared_data / "wmt22")


def corpus_score(metric, predictions):
    return metric.aggregate(metric.statistics(predictions).sum(axis=0), len(predictions))


def sacrebleu_score(metric, predictions):
    """By sacreBLEU's defaults, as the WMT22 organisers scored."""
    targets = [[one.target] if isinstance(one.target, str) else one.target for one in predictions]
    answers = [one.answer for one in predictions]
    return SACREBLEU[metric.name](answers, list(zip(*targets, strict=True))).score


@pytest.mark.parametrize("reference", ["A", "B", "all"])
@pytest.mark.parametrize("metric", [BLEU("en"), ChrF()], ids=lambda metric: metric.name)
def test_scores_are_those_of_sacrebleus_defaults(metric, reference):
    predictions = [
        Prediction(source, answer, {"A": a, "B": b, "all": (a, b)}[reference])
        for source, answer, a, b in SENTENCES
    ]
    expected = sacrebleu_score(metric, predictions)

    assert 0 < expected < 100
    assert corpus_score(metric, predictions) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("reference", ["A", "B", "all"])
@pytest.mark.parametrize("system", ["JDExploreAcademy", "LT22", "Online-B", "PROMT"])
@pytest.mark.parametrize("metric", [BLEU("en"), ChrF()], ids=lambda metric: metric.name)
def test_published_wmt22_figures(wmt22, metric, system, reference):
    predictions = wmt22.predictions(system, reference)
    published = pytest.approx(wmt22.published[system, f"{metric.name}-{reference}"], abs=1e-9)

    assert corpus_score(metric, predictions) == published
    if system == "PROMT":  # One system is enough to confirm the defaults.
        assert sacrebleu_score(metric, predictions) == published


@pytest.mark.download
@pytest.mark.on_request
@pytest.mark.parametrize(("system", "reference"), [("Online-B", "A"), ("LT22", "B")])
def test_published_comet_figures(wmt22, system, reference):
    metric = Comet()
    score = corpus_score(metric, wmt22.predictions(system, reference))
    metric.close()
    assert score == pytest.approx(100 * wmt22.published[system, f"COMET-{reference}"], abs=0.05)
