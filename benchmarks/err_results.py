"""The tables and the figure of the ERR study, from the scores that err_study.py kept.

python benchmarks/err_results.py [--scores FOLDER] [--figure docs/images/err.svg]
"""

import argparse
import json
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from err_plan import EXPERIMENTS, FORMATS, MODELS
from matplotlib.figure import Figure
from scipy import stats

from evaluators import paired_comparison
from evaluators.metrics.named import load_metric
from evaluators.results.family import TaskScores, mean_gains

LARGEST = "1.7B"
CONTRASTS = (("vanilla", "err"), ("vanilla", "delimiters"), ("delimiters", "err"))
# Accuracy and the Brier score are shown times 100. chrF is so already.
SCALES = {"accuracy": 100, "brier": 100, "chrf": 1}
UNITS = {
    "accuracy": "accuracy, points",
    "brier": "Brier score × 100; lower is better",
    "chrf": "chrF",
}


class Gap(NamedTuple):
    difference: float
    low: float
    high: float
    p_value: float

    def __str__(self):
        return f"{self.difference:+.1f} [{self.low:+.1f}, {self.high:+.1f}]"


class Run:
    """One experiment on one model."""

    def __init__(self, folder, name, size):
        self.name, self.size, self.plan = name, size, EXPERIMENTS[name]
        self.aggregate = load_metric(self.plan.metric).aggregate
        self.scale = SCALES[self.plan.metric]
        self.rows, self.questions = defaultdict(list), defaultdict(list)
        self.unread, self.seconds = defaultdict(int), 0
        path = folder / f"{name}-{size}.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        for row in sorted(map(json.loads, lines), key=lambda row: row["first"]):
            self.rows[row["task"], row["format"]] += row["statistics"]
            self.questions[row["task"]] += row["questions"] * (row["format"] == "vanilla")
            self.unread[row["format"]] += row["unparsed"] + row["cut_off"]
            self.seconds += row["seconds"]
        self.n = sum(map(len, self.questions.values()))
        for task, format in product(self.plan.tasks, FORMATS):
            if not 0 < len(self.rows[task, format]) == len(self.questions[task]):
                sys.exit(f"{path} lacks scores of {task} in {format}. Go on with err_study.py.")

    def score(self, format, *tasks):
        rows = [np.array(self.rows[task, format]) for task in tasks or self.plan.tasks]
        return self.scale * np.mean([self.aggregate(one.sum(0), len(one)) for one in rows])

    def on_task(self, task, pair=CONTRASTS[0]):
        rows = (self.rows[task, format] for format in pair)
        options = {"aggregate": self.aggregate, "clusters": self.questions[task]}
        return self._scaled(paired_comparison(*rows, **options))

    def mean(self, pair=CONTRASTS[0], without=()):
        """Over new items of these tasks. The directions of translation share their sentences."""
        tasks = [
            TaskScores(
                [self.rows[task, format] for format in pair],
                [(task * (self.plan.metric != "chrf"), one) for one in self.questions[task]],
                self.aggregate,
            )
            for task in self.plan.tasks
            if task not in without
        ]
        return self._scaled(mean_gains(tasks, [(0, 1)])[0])

    def mean_over_new_tasks(self):
        """A t-interval with tasks as the units, which also covers the draws of nouns."""
        gaps = [self.on_task(task).difference for task in self.plan.tasks]
        test = stats.ttest_1samp(gaps, 0)
        return Gap(np.mean(gaps), *test.confidence_interval(), test.pvalue)

    def _scaled(self, one):
        return Gap(*(self.scale * x for x in (one.difference, one.low, one.high)), one.p_value)


def holm(p_values):
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)]


def table(header, rows):
    for row in [header, ["---", *["---:"] * (len(header) - 1)], *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print()


def shown(p_value):
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def print_tables(runs):
    main = [run for run in runs if run.size == LARGEST]
    p_values = holm([run.mean().p_value for run in main])
    table(
        ["Experiment", "Items", "Vanilla", "ERR", "ERR − Vanilla", "p (Holm)", "Over new tasks"],
        [
            [
                run.plan.title,
                f"{run.n:,}",
                *(f"{run.score(format):.1f}" for format in CONTRASTS[0]),
                run.mean(),
                shown(p_value),
                run.mean_over_new_tasks() if len(run.plan.tasks) > 2 else "",
            ]
            for run, p_value in zip(main, p_values, strict=True)
        ],
    )
    table(
        ["Experiment", "Vanilla", "ERR − Vanilla", "Delimiters − Vanilla", "ERR − delimiters"],
        [
            [
                f"{run.plan.title}, {run.size}",
                f"{run.score('vanilla'):.1f}",
                *map(run.mean, CONTRASTS),
            ]
            for run in runs
        ],
    )
    gaps = {(run, task): run.on_task(task) for run in main for task in run.plan.tasks}
    corrected = dict(zip(gaps, holm([gap.p_value for gap in gaps.values()]), strict=True))

    def cell(run, task):
        if (run, task) not in gaps:
            return ""
        text = f"{run.score('vanilla', task):.1f}, {gaps[run, task]}"
        return f"**{text}**" if corrected[run, task] <= 0.05 else text

    for group in (main[:3], main[3:4], main[4:]):
        tasks = dict.fromkeys(task for run in group for task in run.plan.tasks)
        rows = [[f"`{task}`", *(cell(run, task) for run in group)] for task in tasks]
        table(["Task", *(run.plan.title for run in group)], rows)
    for run in runs:
        print(f"{run.plan.title}, {run.size}: unparsed or cut off {dict(run.unread)} of {run.n}")
    for run in filter(lambda run: run.plan.cot, runs):
        print(f"Not in the plan: {run.plan.title} without gsm8k: {run.mean(without=['gsm8k'])}")
    print(f"{sum(run.seconds for run in runs) / 3600:.1f} hours of one core")


def draw(runs, path):
    metrics = list(dict.fromkeys(run.plan.metric for run in runs))
    heights = [sum(run.plan.metric == metric for run in runs) + 0.6 for metric in metrics]
    figure = Figure(figsize=(8, 0.42 * sum(heights) + 1.8), layout="constrained")
    panels = figure.subplots(len(metrics), height_ratios=heights, squeeze=False)[:, 0]
    for axes, metric in zip(panels, metrics, strict=True):
        own = [run for run in runs if run.plan.metric == metric]
        for format, shift, colour in (("err", -0.14, "#0072b2"), ("delimiters", 0.14, "#e69f00")):
            middle, low, high, _ = np.transpose([run.mean(("vanilla", format)) for run in own])
            label = {"err": "ERR", "delimiters": "delimiters, with no words"}[format]
            rows, errors = np.arange(len(own)) + shift, (middle - low, high - middle)
            axes.errorbar(middle, rows, xerr=errors, fmt="o", c=colour, label=label)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(range(len(own)), [f"{run.plan.title}, {run.size}" for run in own])
        reach = max(map(abs, axes.get_xlim()))
        axes.set(xlabel=UNITS[metric], xlim=(-reach, reach), ylim=(len(own) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Mean difference from Vanilla, with 95% intervals")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "err"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scores", type=Path, default=Path(__file__).with_name("err_scores"))
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    runs = [
        Run(options.scores, name, size)
        for name, experiment in EXPERIMENTS.items()
        for size in MODELS
        if size in experiment.sizes
    ]
    print_tables(runs)
    if options.figure:
        draw(runs, options.figure)


if __name__ == "__main__":
    main()
