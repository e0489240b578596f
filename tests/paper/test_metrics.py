import csv

import pytest

from evaluators import BLEU, ChrF, Comet, Prediction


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


@pytest.mark.parametrize("reference", ["A", "B", "all"])
@pytest.mark.parametrize("system", ["JDExploreAcademy", "LT22", "Online-B", "PROMT"])
@pytest.mark.parametrize("metric", [BLEU("en"), ChrF()], ids=lambda metric: metric.name)
def test_published_wmt22_figures(wmt22, metric, system, reference):
    score = corpus_score(metric, wmt22.predictions(system, reference))
    assert score == pytest.approx(wmt22.published[system, f"{metric.name}-{reference}"], abs=1e-9)


@pytest.mark.download
@pytest.mark.on_request
@pytest.mark.parametrize(("system", "reference"), [("Online-B", "A"), ("LT22", "B")])
def test_published_comet_figures(wmt22, system, reference):
    metric = Comet()
    score = corpus_score(metric, wmt22.predictions(system, reference))
    metric.close()
    assert score == pytest.approx(100 * wmt22.published[system, f"COMET-{reference}"], abs=0.05)
