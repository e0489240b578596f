"""The plan of the ERR study, written down before it was run.

Question: does ERR beat Vanilla on a small model?

Primary comparisons: ERR minus Vanilla on SmolLM2-1.7B, as the mean over the tasks of each of the
five experiments below. Each has a 95% interval, and Holm's correction covers the five p-values.

Secondary comparisons, with intervals:
- The same mean on 135M and 360M, for the trend with size.
- Delimiters minus Vanilla, and ERR minus delimiters: whether words matter, or only the breaks.
  Outside the first two experiments, the delimiters are run last, as far as processor time allows.
- Each task alone. ERR "helps" or "hurts" there only if that holds under Holm's correction over
  all the tasks of all five experiments on 1.7B.

Every item counts: an unparsed or cut-off reply is wrong. No item is added after a look at the
scores. Decoding is greedy, in bfloat16, from raw prompts with four examples.

With the benchmarks' fixed examples, new nouns for every item would cost six times the processor
time, as no two prompts would share their start. There the nouns are new for every 50 items.

One change was made after the first items had run, on seeing how many replies were empty and
before any score was compared: a reply may not end before its first word, as is now the default.
"""

from typing import NamedTuple

MODELS = {
    size: f"huggingface:HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")
}
FORMATS = ("vanilla", "err", "delimiters")
ITEMS_PER_DRAW = 50

CLOSED_SET = (
    "csqa",
    "strategyqa",
    "sports",
    "logical-fallacy",
    "three-objects",
    "aqua",
    "known-unknowns",
)
BENCHMARKS = (*CLOSED_SET, "date", "gsm8k")
LABEL_TASKS = ("trec", "sst2", "banking77", "clinc150", "agnews", "nusax", "rte")


class Experiment(NamedTuple):
    title: str
    tasks: tuple[str, ...]
    #: A seeded sample of each task, or all that it has.
    items: int
    metric: str
    selector: str
    sizes: tuple[str, ...] = ("1.7B",)
    cot: bool = False


EXPERIMENTS = {
    "direct": Experiment("Direct answers", BENCHMARKS, 200, "accuracy", "fixed", tuple(MODELS)),
    "probabilities": Experiment(
        "Label probabilities", CLOSED_SET, 200, "brier", "fixed", tuple(MODELS)
    ),
    "cot": Experiment("Chain of thought", BENCHMARKS, 100, "accuracy", "fixed", cot=True),
    "translation": Experiment("Translation", ("de-en", "en-fr"), 100, "chrf", "bm25"),
    "labels": Experiment("Label tasks", LABEL_TASKS, 100, "accuracy", "bm25"),
}
