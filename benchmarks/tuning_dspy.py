"""`tune` beside three DSPy optimizers, with the same model, labelled rows and budget.

    pip install dspy
    python benchmarks/tuning_dspy.py TASKS OUT [--run tune knn] [--tasks trec] [--test-items 200]

TASKS has a folder for each task, with pool.csv and test.csv. Every entrant gets the pool and the
last rows of test.csv, and is scored on its first rows. Programs and answers are kept in OUT, so
a rerun goes on from there, and `--run` with no entrant prints the table. A model this small often
breaks DSPy's reply format, so such replies are read with `extract_answer`, not counted as wrong.
"""

import argparse
import contextlib
import io
import logging
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import dspy
from classification_data import EMBEDDINGS, MODELS, Answers
from dspy import lm15
from sentence_transformers import SentenceTransformer

from ensprompt_chains import extract_answer, load_chain, load_model, read_examples
from evaluators import paired_comparison, tune

MODEL = MODELS["135M"]
TASKS = ("trec", "sst2", "banking77")
CANDIDATE_PROGRAMS = 5  # DSPy adds three of its own.
CALLS_TO_BOOTSTRAP = 80
SHOTS = 8
BATCH = 10


class Data(NamedTuple):
    name: str
    pool: list[dict]
    items: list[dict]
    test: list[dict]

    @classmethod
    def load(cls, name, options):
        pool, rows = (
            [
                dict(zip(("text", "label"), row.values(), strict=True))
                for row in read_examples(options.folder / name / f"{part}.csv")
            ]
            for part in ("pool", "test")
        )
        items = rows[-options.tuning_items :]
        seen = {row["text"].casefold() for row in pool + items}
        unseen = [row for row in rows if row["text"].casefold() not in seen]
        return cls(name, pool, items, unseen[: options.test_items])


class LocalEngine:
    """Sends DSPy's messages through the model's chat template, and counts the calls."""

    def __init__(self, model):
        self.model, self.calls = model, 0

    def complete(self, request):
        self.calls += 1
        messages = [("system", request.system), *((m.role, m.text) for m in request.messages)]
        text = self.model.invoke(messages, stop=["[[ ## completed"], max_tokens=24)
        reply = lm15.Message.assistant(text or " ")
        usage = lm15.Usage(input_tokens=0, output_tokens=0, total_tokens=0)
        return lm15.Response(id=None, model=MODEL, message=reply, finish_reason="stop", usage=usage)


class Forgiving(dspy.ChatAdapter):
    def __init__(self, labels):
        super().__init__(use_json_adapter_fallback=False)
        self.labels = labels

    def parse(self, signature, completion):
        text = completion.rpartition("[[ ## label ## ]]")[2]
        return {"label": extract_answer(text, "label", self.labels) or "none"}


def ours(data, model, options):
    """An entrant returns a function from texts to labels, and what it took to build."""
    folder = options.out / f"{data.name}.tune"
    tuning = tune(data.pool + data.items, model, budget=options.budget, out=folder)
    print(tuning, flush=True)
    chain = load_chain(tuning.recipe, model)

    def answer(texts):
        outputs = chain.batch([{"text": text} for text in texts])
        return [getattr(one, "label", one) for one in outputs]

    return answer, {"calls": tuning.search.calls, "chose": tuning.chosen.name}


def theirs(optimize, data, model, options):
    labels = sorted({row["label"] for row in data.pool + data.items})
    engine = LocalEngine(model)
    dspy.configure(lm=dspy.BaseLM(MODEL, engine=engine, cache=False), adapter=Forgiving(labels))
    instruction = f"Read the input and answer with one of: {', '.join(labels)}."
    student = dspy.Predict(dspy.Signature("text -> label", instruction))
    pool, items = (
        [dspy.Example(**row).with_inputs("text") for row in rows]
        for rows in (data.pool, data.items)
    )
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        program = optimize(student, pool, items, options.budget)
    return lambda texts: [program(text=text).label for text in texts], {"calls": engine.calls}


def labeled(student, pool, items, budget):
    return dspy.LabeledFewShot(k=SHOTS).compile(student, trainset=pool + items)


def knn(student, pool, items, budget):
    embedder = dspy.Embedder(SentenceTransformer(EMBEDDINGS).encode, caching=False)
    # By default it makes k more calls for each input, and shows the model's own labels.
    optimizer = dspy.KNNFewShot(SHOTS, pool + items, embedder, max_bootstrapped_demos=0)
    return optimizer.compile(student)


def random_search(student, pool, items, budget):
    optimizer = dspy.BootstrapFewShotWithRandomSearch(
        lambda example, prediction, trace=None: example.label == prediction.label,
        max_labeled_demos=SHOTS,
        num_candidate_programs=CANDIDATE_PROGRAMS,
        num_threads=1,
    )
    per_program = (budget - CALLS_TO_BOOTSTRAP) // (CANDIDATE_PROGRAMS + 3)
    return optimizer.compile(
        student, trainset=pool + items[per_program:], valset=items[:per_program]
    )


ENTRANTS = {
    "tune": ours,
    "knn": partial(theirs, knn),
    "labeled": partial(theirs, labeled),
    "random-search": partial(theirs, random_search),
}


def run(entrant, data, model, options):
    answers = Answers(options.out, data.name, entrant)
    if left := data.test[len(answers.read()) :]:
        answer, about = ENTRANTS[entrant](data, model, options)
        for start in range(0, len(left), BATCH):
            labels = answer([row["text"] for row in left[start : start + BATCH]])
            answers.extend({"label": label} | about for label in labels)


def show(tasks, out):
    """Each entrant on the items that it has answered, beside `tune` on the same ones."""
    print("| Task | Entrant | Calls | Items | Errors | Errors of `tune` | Gain of `tune` |")
    print("|---|---|---:|---:|---:|---:|---:|")
    pairs = []
    for data in tasks:
        found = {name: own for name in ENTRANTS if (own := Answers(out, data.name, name).read())}
        right = {
            name: [one["label"] == row["label"] for one, row in zip(own, data.test, strict=False)]
            for name, own in found.items()
        }
        errors = []
        for name, (about, *_) in found.items():
            own, beside = right[name], ["", ""]
            if "tune" in right and name != "tune":
                own, tuned = own[: len(right["tune"])], right["tune"][: len(own)]
                gap = paired_comparison(own, tuned)
                errors.append((1 - mean(own), 1 - mean(tuned)))
                beside = [
                    f"{1 - mean(tuned):.1%}",
                    f"{gap.difference:+.1%} [{gap.low:+.1%}, {gap.high:+.1%}]",
                ]
            title = ": ".join(filter(None, [name, about.get("chose")]))
            cells = [data.name, title, about["calls"], len(own), f"{1 - mean(own):.1%}", *beside]
            print("| " + " | ".join(map(str, cells)) + " |")
        pairs += sorted(errors)[:1]
    if pairs:
        best, own = map(mean, zip(*pairs, strict=True))
        print(
            f"\nOn {len(pairs)} tasks, tune errs on {own:.1%} and DSPy's best on {best:.1%}: "
            f"a ratio of {own / best:.2f}."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--run", nargs="*", choices=ENTRANTS, default=list(ENTRANTS))
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--budget", type=int, default=600)
    parser.add_argument("--tuning-items", type=int, default=200)
    parser.add_argument("--test-items", type=int, default=200)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    tasks = [Data.load(name, options) for name in options.tasks]
    model = options.run and load_model(MODEL, dtype="bfloat16")
    for entrant in options.run:
        for data in tasks:
            run(entrant, data, model, options)
    show(tasks, options.out)


if __name__ == "__main__":
    main()
