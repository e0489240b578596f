import pytest


@pytest.fixture(scope="session")
def corpus_score():
    def score(metric, predictions):
        return metric.aggregate(metric.statistics(predictions).sum(axis=0), len(predictions))

    return score
