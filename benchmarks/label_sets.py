"""Compares `classification_chain` on label sets with one-vs-rest logistic regression.

    python benchmarks/label_sets.py FOLDER [--model NAME --items 200 --max-calls 300]

The folder holds pool.csv and test.csv, with a `text` and a `label` whose parts are joined by ";".
The regression's C and threshold are chosen by cross-validation on the pool.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
from classification_data import EMBEDDINGS
from langchain_core.embeddings import Embeddings
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from ensprompt_chains import classification_chain, read_examples
from ensprompt_chains.selectors.embedding import load_embeddings


class CachedEmbeddings(Embeddings):
    def __init__(self, name):
        self.embeddings, self.vectors = load_embeddings(name), {}

    def embed_documents(self, texts):
        if new := [text for text in texts if text not in self.vectors]:
            self.vectors.update(zip(new, self.embeddings.embed_documents(new), strict=True))
        return [self.vectors[text] for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def micro_f1(truth, chosen):
    return f1_score(truth, chosen, average="micro")


def above(probabilities, threshold):
    """The labels over a threshold, and always the best one."""
    return (probabilities >= threshold) | (probabilities == probabilities.max(axis=1)[:, None])


def regressions(vectors, truth, test_vectors):
    """As it comes, and tuned for each measure."""
    models = {C: OneVsRestClassifier(LogisticRegression(C=C)) for C in (1, 3, 10, 30)}
    held_out = {
        C: cross_val_predict(model, vectors, truth, method="predict_proba")
        for C, model in models.items()
    }
    yield "regression, defaults", models[1].fit(vectors, truth).predict(test_vectors)
    for measure in (micro_f1, accuracy_score):
        C, threshold = max(
            product(models, np.arange(0.1, 0.95, 0.05)),
            key=lambda pair: measure(truth, above(held_out[pair[0]], pair[1])),
        )
        probabilities = models[C].fit(vectors, truth).predict_proba(test_vectors)
        yield f"regression, tuned for {measure.__name__}", above(probabilities, threshold)


def calibration_error(confidence, right):
    parts = np.array_split(np.argsort(confidence), 5)
    return sum(abs((confidence - right)[part].sum()) for part in parts) / len(right)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--items", type=int)
    parser.add_argument("--max-calls", type=int)
    options = parser.parse_args()
    pool = list(read_examples(options.folder / "pool.csv"))
    test = list(read_examples(options.folder / "test.csv"))[: options.items]
    sets = MultiLabelBinarizer().fit(row["label"].split(";") for row in pool + test)
    pool_truth, truth = (sets.transform(r["label"].split(";") for r in x) for x in (pool, test))
    embeddings = CachedEmbeddings(f"huggingface:{EMBEDDINGS}")
    vectors = [np.array(embeddings.embed_documents([r["text"] for r in x])) for x in (pool, test)]

    def report(name, chosen, more=""):
        f1, exact = micro_f1(truth, chosen), accuracy_score(truth, chosen)
        print(f"{name}: micro F1 {f1:.1%}, exact match {exact:.1%}{more}", flush=True)

    for name, chosen in regressions(vectors[0], pool_truth, vectors[1]):
        report(name, chosen)
    chain = classification_chain(
        options.model, pool, embeddings=embeddings, max_calls=options.max_calls
    )
    chains = {"no model": chain.without_model()} | ({options.model: chain} if options.model else {})
    for name, one in chains.items():
        decisions = one.batch([row["text"] for row in test])
        chosen = sets.transform(decision.label for decision in decisions)
        confidence = np.array([decision.confidence for decision in decisions])
        error = calibration_error(confidence, (chosen == truth).all(axis=1))
        report(name, chosen, f", mean confidence {confidence.mean():.1%}, ECE {error:.1%}")


if __name__ == "__main__":
    main()
