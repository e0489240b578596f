"""`classification_chain`, with its defaults, beside its peers on eight label tasks.

    pip install dspy setfit
    python benchmarks/classification.py DATA OUT --run 135M regression audit --items 1000
    python benchmarks/classification.py DATA OUT --run setfit setfit-faster --items 1000
    python benchmarks/classification.py DATA OUT --run dspy --items 50
    python benchmarks/classification.py DATA OUT --run 1.7B --items 300 --tasks demo banking77
    python benchmarks/classification.py DATA OUT

DATA has a folder for each task, with pool.csv and test.csv. Answers and the model's scores are
kept in OUT, so a run resumes where it stopped. It ends with the tables for all that OUT holds.
"""

import argparse
import logging
import random
from pathlib import Path

from classification_cache import ArrayCache, CachedBackend, CachedEmbeddings
from classification_data import EMBEDDINGS, MODELS, TASKS, Answers, load_task
from classification_tables import print_tables

from ensprompt_chains import audit_examples, classification_chain, read_examples

PEERS = ("regression", "setfit", "setfit-faster", "dspy")
AS_HOSTED = "135M-as-hosted"
TARGET_ACCURACY = 0.95
SWAPPED_SHARE = 0.05
ROWS_PER_STEP = 50


def ours(task, entrant, cache):
    """A function from test rows to what the chain, and each variant of it, decides."""
    backend = CachedBackend(MODELS[entrant.partition("-")[0]], cache, is_local=entrant != AS_HOSTED)
    embeddings = CachedEmbeddings(f"huggingface:{EMBEDDINGS}", cache)
    chain = classification_chain(
        backend, task.pool, input_keys=task.keys, target=task.target, embeddings=embeddings
    ).with_options(skip_sure=False)
    variants = {
        "skipping": chain.with_options(skip_sure=True),
        "abstaining": chain.with_options(accuracy=TARGET_ACCURACY),
        "examples": chain.without_model(),
    }

    def model_alone(row, preferred):
        end = f"{row[task.keys[-1]]}\n{task.target.capitalize()}:"
        return next((label for prompt, label in preferred.items() if prompt.endswith(end)), None)

    def decide(rows):
        decisions, preferred = chain.batch(rows), backend.preferred
        others = {name: variant.batch(rows) for name, variant in variants.items()}
        return [
            {
                "label": decision.label,
                "confidence": decision.confidence,
                # The model is not asked about an input that is also an example.
                "model": model_alone(row, preferred) or decision.label,
                "called": others["skipping"][i].used_model,
                **{name: answers[i].label for name, answers in others.items()},
            }
            for i, (row, decision) in enumerate(zip(rows, decisions, strict=True))
        ]

    return decide


def peer(task, entrant, options):
    import classification_peers

    predict = classification_peers.PEERS[entrant](task, options)
    return lambda rows: [{"label": label} for label in predict(rows)]


def run(task, entrant, cache, options):
    parts = {task.name: task.test}
    if task.name == "clinc150" and entrant in MODELS:
        parts["out-of-scope"] = list(read_examples(options.data / task.name / "out_of_scope.csv"))
    decide = None
    for name, rows in parts.items():
        answers, rows = Answers(options.out, name, entrant), rows[: options.items]
        for start in range(len(answers.read()), len(rows), ROWS_PER_STEP):
            decide = decide or (
                peer(task, entrant, options) if entrant in PEERS else ours(task, entrant, cache)
            )
            answers.extend(decide(rows[start : start + ROWS_PER_STEP]))


def audit(cache, options):
    """Gives some of BANKING77's examples another label, drawn at random, for ten seeds."""
    pool = load_task(options.data, "banking77").pool
    labels = sorted({row["label"] for row in pool})
    embeddings = CachedEmbeddings(f"huggingface:{EMBEDDINGS}", cache)
    answers = Answers(options.out, "banking77", "audit")
    for seed in range(len(answers.read()), 10):
        draw, rows = random.Random(seed), [dict(row) for row in pool]
        swapped = draw.sample(range(len(rows)), round(SWAPPED_SHARE * len(rows)))
        for i in swapped:
            rows[i]["label"] = draw.choice([one for one in labels if one != rows[i]["label"]])
        listed = {one.position for one in audit_examples(rows, embeddings=embeddings).suspects}
        found = len(listed.intersection(swapped))
        answers.extend([{"swapped": len(swapped), "listed": len(listed), "found": found}])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--run", nargs="+", default=[], choices=[*MODELS, AS_HOSTED, *PEERS, "audit"]
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--items", type=int, default=300, help="test rows of each task")
    parser.add_argument("--setfit-steps", type=int, default=150)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    options.out.mkdir(parents=True, exist_ok=True)
    cache = ArrayCache(options.out / "cache.sqlite")
    for entrant in options.run:
        if entrant == "audit":
            audit(cache, options)
            continue
        for name in options.tasks:
            run(load_task(options.data, name), entrant, cache, options)
    print_tables(options.data, options.out)


if __name__ == "__main__":
    main()
