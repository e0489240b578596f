"""The classification benchmark's tables, from whatever answers there are so far."""

import numpy as np
from classification_data import TASKS, Answers, load_task
from sklearn.metrics import roc_auc_score

# Two tasks on which a small English model is not expected to help; they are left out of means.
HARD = ("rte", "nusax")
BINS = 10


def print_tables(data, out):
    tasks = [load_task(data, name) for name in TASKS]

    def marks(task, entrant, field="label"):
        answers = Answers(out, task.name, entrant).read()
        pairs = zip(answers, task.answers(task.test), strict=False)
        return np.array([answer[field] == right for answer, right in pairs])

    def column(task, entrant, field):
        answers = Answers(out, task.name, entrant).read()[: len(task.test)]
        return np.array([answer[field] for answer in answers])

    def beside_peers(task):
        ours = marks(task, "135M")
        row = {"items": len(ours), "ours": percent(ours)}
        row["model alone"] = percent(marks(task, "135M", "model"))
        row["examples alone"] = percent(marks(task, "135M", "examples"))
        regression, *setfit = (
            percent(marks(task, peer)[: len(ours)])
            for peer in ("regression", "setfit", "setfit-faster")
        )
        return row | {"regression": regression, "SetFit, the better of two": np.fmax(*setfit)}

    def beside_dspy(task):
        ours, theirs = marks(task, "135M"), marks(task, "dspy")
        count = min(len(ours), len(theirs))
        return {"items": count} | {
            f"{name} errors": 100 - percent(right[:count])
            for name, right in [("our", ours), ("DSPy's", theirs)]
        }

    def confidence_and_calls(task, entrant):
        right = marks(task, entrant)
        answered = np.array([one is not None for one in column(task, entrant, "abstaining")], bool)
        return {
            "items": len(right),
            "accuracy": percent(right),
            "model alone": percent(marks(task, entrant, "model")),
            "examples alone": percent(marks(task, entrant, "examples")),
            "ECE x 100": 100 * calibration_error(column(task, entrant, "confidence"), right),
            "answered at 95%": percent(answered),
            "right of those": percent(right[answered]),
            "calls saved": 100 - percent(column(task, entrant, "called")),
            "points lost": percent(right) - percent(marks(task, entrant, "skipping")),
        }

    table("Accuracy with SmolLM2-135M", {task.name: beside_peers(task) for task in tasks})
    table("Errors beside DSPy's KNNFewShot", {task.name: beside_dspy(task) for task in tasks})
    for entrant in ("135M", "1.7B", "135M-as-hosted"):
        rows = {task.name: confidence_and_calls(task, entrant) for task in tasks}
        table(f"Confidence and calls, {entrant}", rows)
        inside, outside = (
            [answer["confidence"] for answer in Answers(out, name, entrant).read()]
            for name in ("clinc150", "out-of-scope")
        )
        if inside and outside:
            auroc = roc_auc_score([1] * len(inside) + [0] * len(outside), inside + outside)
            print(f"\nAUROC on {len(outside)} out-of-scope rows of clinc150: {auroc:.3f}")
    if audits := Answers(out, "banking77", "audit").read():
        found, swapped, listed = (
            sum(one[k] for one in audits) for k in ("found", "swapped", "listed")
        )
        print(
            f"\nAudit, {len(audits)} seeds: {found / swapped:.1%} of the swapped labels found, "
            f"at {found / listed:.1%} precision"
        )


def percent(marks):
    return 100 * marks.mean() if len(marks) else np.nan


def calibration_error(confidence, right):
    """Expected calibration error, over bins of equal width."""
    if not len(right):
        return np.nan
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return np.abs(np.bincount(bins, weights=confidence - right)).sum() / len(right)


def table(title, rows):
    rows = {name: row for name, row in rows.items() if row["items"]}
    if not rows:
        return
    columns = list(next(iter(rows.values())))
    main = {name: row for name, row in rows.items() if name not in HARD}
    means = {key: np.mean([row[key] for row in main.values()]) for key in columns[1:]}
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, row in (main | {"mean": means} | rows).items():
        cells = ["" if np.isnan(row[key]) else f"{row[key]:.1f}" for key in columns[1:]]
        print(f"| {name} | {row.get('items', '')} | {' | '.join(cells)} |")
