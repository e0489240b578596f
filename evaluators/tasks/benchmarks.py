"""The paper's nine question-answering benchmarks. A new one is a row in `BENCHMARKS`."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from ensprompt_chains import AnswerKind, InputError, Layout, Pool, Recipe, Selection, extract_answer
from evaluators.tasks.downloads import paper_file
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.task import FixedExamples, Item, Task, sampled

#: `question` and `answer`; `choices` and `options` (the choices as a list) for multiple choice;
#: and `reasoning`, the whole worked answer, where the file has one.
Row = dict[str, Any]
_SMALL_POOL = 20


def _records(path: Path) -> list[Row]:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        return list(json.loads(text)["examples"])
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _lettered(question: str, options: Iterable[str], right: int) -> Row:
    options = list(options)
    lines = [f"({letter}) {text}" for letter, text in zip(ascii_lowercase, options, strict=False)]
    answer = f"({ascii_lowercase[right]})"
    return {"question": question, "choices": "\n".join(lines), "options": options, "answer": answer}


def _worked(record: Row) -> Row:
    """The authors' own multiple-choice examples."""
    answer = re.findall(r"\([a-e]\)", record["A"])[-1]
    return {
        "question": record["Q"],
        "choices": record["Answer Choices"],
        "answer": answer,
        "reasoning": record["A"],
    }


def _csqa(record: Row) -> Row:
    question = record["question"]
    options = [choice["text"] for choice in question["choices"]]
    return _lettered(question["stem"], options, "ABCDE".index(record["answerKey"]))


def _aqua(record: Row) -> Row:
    options = [option[2:] for option in record["options"]]
    row = _lettered(record["question"], options, "ABCDE".index(record["correct"]))
    return row | {"choices": " ".join(map("({}) {}".format, "ABCDE", options))}


def _gsm8k(record: Row) -> Row:
    steps, _, answer = record["answer"].partition("\n#### ")
    sentences = [step.removesuffix(".") + "." for step in steps.split("\n")]
    reasoning = "".join(f"{i}): {sentence} " for i, sentence in enumerate(sentences, 1))
    return {"question": record["question"], "answer": answer, "reasoning": reasoning}


def _big_bench(record: Row) -> Row:
    scores = record["target_scores"]
    row = {"question": record["input"], "answer": max(scores, key=scores.get).lower()}
    return row | {"reasoning": record["A"]} if "A" in record else row


def _sports(record: Row) -> Row:
    return _big_bench(record) | {"question": record["input"] + "."}


def _strategyqa(record: Row) -> Row:
    row = _big_bench(record)
    facts = record["target"].partition(". ")[2]
    return row | {"reasoning": f"{facts} So the answer is {row['answer']}."}


def _big_bench_choices(record: Row) -> Row:
    scores = record["target_scores"]
    row = _lettered(record["input"], scores, list(scores.values()).index(1))
    if "A" in record:
        row["reasoning"] = f"{record['A']} So the answer is {row['answer']}."
    return row


def _known_unknowns(record: Row) -> Row:
    row = _big_bench_choices(record)
    if "A" in record:
        facts = record["A"].rpartition(" So the answer is")[0]
        row["reasoning"] = f"{facts} So the answer should be {row['answer']}."
    return row


@dataclass(frozen=True)
class Benchmark:
    """Where a benchmark's files are, and how the paper words its prompts."""

    folder: str
    read: Callable[[Row], Row]
    kind: AnswerKind
    instruction: str
    labels: tuple[str, ...] | None = None
    test: str = "test.json"
    train: str = "train.json"
    #: The file of the authors' worked examples, where it is not the train file.
    worked: str | None = None
    #: The paper's four examples, by their place in the worked file or else the train file.
    shown: tuple[int, ...] = (0, 1, 2, 3)
    line: str = "Q"
    noun: str = "question"
    answer: str = "The answer is {answer}."
    #: Whether reasoning has a line of its own, so that the prompt ends after the question.
    reasoning_line: bool = False

    def layout(self, *, cot: bool) -> Layout:
        asked = f"{self.line}: {{question}}"
        if self.kind == "choice":
            asked += "\nAnswer Choices:\n{choices}"
        example, suffix = f"{asked}\nA: {self.answer}", f"{asked}\nA:"
        if cot and self.reasoning_line:
            example, suffix = f"{asked}\nReasoning: {{reasoning}}\nA: {self.answer}", asked
        elif cot:
            example = f"{asked}\nA: {{reasoning}}"
        return Layout(
            prefix=f"Instruction: {self.instruction}",
            prefix_separator="\n",
            example=example,
            suffix=suffix,
            lead_in=f"Consider the following {self.noun}.",
            reply_end="" if cot else None,  # Reasoning may run over several paragraphs.
        )


_CHOOSE = "Read the question and choose the correct answer."

BENCHMARKS = {
    "csqa": Benchmark(
        "commonsense/csqa", _csqa, "choice", _CHOOSE,
        test="dev_rand_split.jsonl", train="train_rand_split_original",
        worked="train_rand_split_reasoning.jsonl",
    ),
    "strategyqa": Benchmark(
        "commonsense/strategyqa", _strategyqa, "yes_no",
        "Read the question and answer yes or no.",
        test="strategyqa_test.json", train="strategyqa_train.json",
    ),
    "date": Benchmark(
        "commonsense/date", _big_bench, "date",
        "Answer question or questions about date inference.",
    ),
    "sports": Benchmark(
        "commonsense/sports", _sports, "label",
        "Determine whether a statement is plausible or implausible.",
        labels=("plausible", "implausible"), line="Statement", noun="statement",
        answer="The statement is {answer}.",
    ),
    "logical-fallacy": Benchmark(
        "logic/logical_fallacy_detection", _big_bench, "label",
        "You are an AI. Read the input and give your answer.",
        labels=("valid", "invalid"), line="Input", noun="input",
    ),
    "three-objects": Benchmark(
        "logic/three_objects", _big_bench_choices, "choice",
        "Read the statement and choose the correct answer.",
        line="Statement", noun="statement",
    ),
    "gsm8k": Benchmark(
        "math/gsm8k", _gsm8k, "number", "Read the question and give your answer.",
        test="test.jsonl", train="train.jsonl", shown=(1649, 407, 4023, 3580), reasoning_line=True,
    ),
    "aqua": Benchmark(
        "math/aqua", _aqua, "choice", _CHOOSE,
        test="test.jsonl", train="train.jsonl", worked="train.jsonl",
    ),
    "known-unknowns": Benchmark(
        "hallucination/known_unknowns", _known_unknowns, "choice",
        "Read the question and choose the proper answer.",
        line="Statement", answer="The answer should be {answer}.",
    ),
}  # fmt: skip


def names_benchmark(options: TaskOptions) -> bool:
    return isinstance(options.data, str) and options.data in BENCHMARKS


def benchmark_task(options: TaskOptions) -> Task:
    """A benchmark, with the paper's four examples as the `fixed` ones."""
    options.refuse(
        "examples", "inputs", "target", "rationale", "kind", "instruction", "prompt", "references",
        because=f"{options.data} comes with its own examples and prompt",
    )  # fmt: skip
    benchmark = BENCHMARKS[options.data]

    def read(name: str) -> list[Row]:
        path = paper_file(f"qa/data/{benchmark.folder}/{name}", options.data_dir)
        try:
            return list(
                map(_worked if name == benchmark.worked else benchmark.read, _records(path))
            )
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r:.80}). Fetch it again.") from None

    test, source = read(benchmark.test), read(benchmark.worked or benchmark.train)
    notes = []
    if options.cot:
        pool = [row for row in source if "reasoning" in row]
        if len(pool) < _SMALL_POOL:
            notes.append(
                f"With CoT, selectors choose among the {len(pool)} examples that have reasoning."
            )
    else:
        pool = read(benchmark.train) if benchmark.worked else source
        if len(pool) < _SMALL_POOL:
            notes.append(
                f"The train file has {len(pool)} rows, so selectors also draw on the other test "
                "items, never on the one being asked. Up to k = 4, `fixed` does not."
            )
            pool = pool + test
    shown = ("question", "choices", "answer", *(["reasoning"] if options.cot else []))

    def example(row: Row) -> Row:
        return {key: row[key] for key in shown if key in row}

    return Task(
        name=options.data,
        items=sampled([_item(row, benchmark) for row in test], options.limit, options.seed),
        pool=Pool(map(example, pool)),
        recipe=Recipe(
            layout=benchmark.layout(cot=options.cot),
            selection=Selection(input_keys=("question",), language="en"),
            cot=options.cot,
            kind=benchmark.kind,
            labels=benchmark.labels,
        ),
        answer_key="answer",
        selectors=("fixed",),
        sources={"fixed": FixedExamples([example(source[i]) for i in benchmark.shown])},
        is_benchmark=True,
        notes=notes,
    )


def _item(row: Row, benchmark: Benchmark) -> Item:
    inputs: Row = {key: row[key] for key in ("question", "choices") if key in row}
    target = extract_answer(row["answer"], benchmark.kind, benchmark.labels)
    # A few of the date benchmark's answers are no real date; no reply can match those.
    return Item(inputs, target or row["answer"], tuple(row.get("options", ())) or None)
