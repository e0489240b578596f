"""The mean gain over several tasks, which is what the paper claims."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from ensprompt_chains.selectors.holdout import comparable
from evaluators.results.comparisons import verdict_on
from evaluators.results.family import TaskScores, mean_gains
from evaluators.results.tables import MeanGain, Table


def comparable_groups(tables: Sequence[Table]) -> list[list[Table]]:
    """Tables with one metric and the same variants, whose tasks can be averaged."""
    groups = defaultdict(list)
    for table in tables:
        variants = tuple(result.name for result in table.results)
        groups[table.metric, table.is_translation, variants].append(table)
    return list(groups.values())


def over_tasks(tables: Sequence[Table]) -> list[MeanGain]:
    gains = []
    for model in dict.fromkeys(table.model for table in tables):
        for group in comparable_groups([one for one in tables if one.model == model]):
            if len(group) > 1 and all(one.n for table in group for one in table.results):
                gains += _over(group)
    return gains


def _over(tables: Sequence[Table]) -> list[MeanGain]:
    first = tables[0]
    names = [result.name for result in first.results]
    pairs = [(names.index(one.against), names.index(one.name)) for one in first.comparisons]
    tasks = [
        TaskScores([one.outcomes.statistics[name] for name in names], ids, one.outcomes.aggregate)
        for one, ids in zip(tables, _item_ids(tables), strict=True)
    ]
    return [
        MeanGain(
            **vars(test),
            model=first.model,
            metric=first.metric,
            is_share=first.is_share,
            name=comparison.name,
            against=comparison.against,
            tasks=[table.task for table in tables],
            verdict="inconclusive"
            if any(table.is_inconclusive for table in tables)
            else verdict_on(test, is_loss=first.is_loss),
        )
        for comparison, test in zip(first.comparisons, mean_gains(tasks, pairs), strict=True)
    ]


def _item_ids(tables: Sequence[Table]) -> list[list[Hashable]]:
    """Items are one if they ask the same, or are translations with a sentence in common."""
    same = DisjointSet()
    questions = []
    for table in tables:
        items = [table.outcomes.items[i] for i in table.outcomes.shared]
        keys = table.outcomes.cells[table.results[0].name][0].cell.task.input_keys
        questions.append([item.question(keys) for item in items])
        for item, question in zip(items, questions[-1], strict=True):
            same.add(question)
            if table.is_translation:
                same.add(target := (comparable(item.target),))
                same.merge(question, target)
    return [[same[question] for question in own] for own in questions]
