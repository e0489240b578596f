"""Whether bfloat16, the default where a CPU has it, costs accuracy beside float32.

    python benchmarks/precision.py TASKS [--model NAME] [--items 250]

Both precisions answer the same items of four label tasks, with four BM25 examples each.
"""

import argparse
from pathlib import Path

from ensprompt_chains import few_shot_chain, load_model
from evaluators import evaluate, load_task, paired_comparison

TASKS = ("trec", "sst2", "banking77", "clinc150")
PRECISIONS = ("float32", "bfloat16")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="huggingface:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--items", type=int, default=250)
    options = parser.parse_args()
    scores, answers = ({name: [] for name in PRECISIONS} for _ in range(2))
    for precision in PRECISIONS:
        model = load_model(options.model, dtype=precision, max_tokens=16)
        for name in TASKS:
            pool, test = (options.folder / name / f"{part}.csv" for part in ("pool", "test"))
            task = load_task(test, examples=pool, limit=options.items)
            result = evaluate(few_shot_chain(task.prompt("vanilla", "bm25"), model), task)
            print(f"{name}, {precision}: {result.score:.1%}", flush=True)
            scores[precision] += result.scores
            answers[precision] += result.answers
    gap = paired_comparison(*scores.values())
    same = sum(a == b for a, b in zip(*answers.values(), strict=True))
    print(*(f"{name} {sum(own) / len(own):.1%}" for name, own in scores.items()), sep=", ")
    print(
        f"bfloat16 minus float32 on {gap.n} items: {gap.difference:+.1%} "
        f"[{gap.low:+.1%}, {gap.high:+.1%}], p = {gap.p_value:.2f}. {same} answers are the same."
    )


if __name__ == "__main__":
    main()
