"""The peers of `classification_chain`. Each returns a function from test rows to labels."""

import tempfile
from functools import partial

from classification_data import EMBEDDINGS, MODELS
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from ensprompt_chains import load_model


def regression(task, options):
    """Logistic regression on embeddings, with the penalty that does best in cross-validation."""
    encoder = SentenceTransformer(EMBEDDINGS)

    def encode(rows):
        return encoder.encode([task.text(row) for row in rows])

    head = GridSearchCV(LogisticRegression(max_iter=2000), {"C": [1, 10, 100, 1000]})
    head.fit(encode(task.pool), task.answers(task.pool))
    return lambda rows: head.predict(encode(rows)).tolist()


def setfit(task, options, learning_rate=2e-5):
    """SetFit with its defaults, but for a limit on the steps of fine-tuning."""
    import torch
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    labels = sorted(set(task.answers(task.pool)))
    rows = [{"text": task.text(r), "label": labels.index(r[task.target])} for r in task.pool]
    model = SetFitModel(SentenceTransformer(EMBEDDINGS), LogisticRegression())
    with tempfile.TemporaryDirectory() as out, torch.autocast("cpu", cache_enabled=False):
        arguments = TrainingArguments(
            out,
            max_steps=options.setfit_steps,
            body_learning_rate=learning_rate,
            save_strategy="no",
            report_to="none",
        )
        Trainer(model, arguments, train_dataset=Dataset.from_list(rows)).train()
    return lambda rows: [labels[i] for i in model.predict([task.text(row) for row in rows])]


def dspy_knn(task, options):
    """`KNNFewShot` with eight labelled examples. Replies that break its format are still read."""
    import dspy
    from tuning_dspy import Forgiving, LocalEngine

    labels = sorted(set(task.answers(task.pool)))
    model = load_model(MODELS["135M"], dtype="bfloat16")
    lm = dspy.BaseLM(MODELS["135M"], engine=LocalEngine(model), cache=False)
    dspy.configure(lm=lm, adapter=Forgiving(labels))
    instruction = f"Read the input and answer with one of: {', '.join(labels)}."
    student = dspy.Predict(dspy.Signature("text -> label", instruction))
    train = [
        dspy.Example(text=task.text(row), label=row[task.target]).with_inputs("text")
        for row in task.pool
    ]
    embedder = dspy.Embedder(SentenceTransformer(EMBEDDINGS).encode, caching=False)
    program = dspy.KNNFewShot(8, train, embedder, max_bootstrapped_demos=0).compile(student)
    return lambda rows: [program(text=task.text(row)).label for row in rows]


PEERS = {
    "regression": regression,
    "setfit": setfit,
    "setfit-faster": partial(setfit, learning_rate=1e-4),  # To make up for the few steps.
    "dspy": dspy_knn,
}
