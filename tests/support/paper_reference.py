"""The paper's method, written plainly and with no code from the product.

The tests marked `published` confirm that it gives the outputs of the authors' programs. The others
hold the product to it on data of our own.
"""

import json
import re
from collections import Counter
from statistics import mean

NOUNS = ["ladder", "orchard"]
CHOOSE = "Read the question and choose the correct answer."

# Each benchmark's folder, the file of its examples, and its test file.
FILES = {
    "csqa": ("commonsense/csqa", "train_rand_split_reasoning.jsonl", "dev_rand_split.jsonl"),
    "strategyqa": ("commonsense/strategyqa", "strategyqa_train.json", "strategyqa_test.json"),
    "date": ("commonsense/date", "train.json", "test.json"),
    "sports": ("commonsense/sports", "train.json", "test.json"),
    "logical-fallacy": ("logic/logical_fallacy_detection", "train.json", "test.json"),
    "three-objects": ("logic/three_objects", "train.json", "test.json"),
    "gsm8k": ("math/gsm8k", "train.jsonl", "test.jsonl"),
    "aqua": ("math/aqua", "train.jsonl", "test.jsonl"),
    "known-unknowns": ("hallucination/known_unknowns", "train.json", "test.json"),
}
# Its instruction, what a question's line starts with, and what the lead-in calls it.
WORDING = {
    "csqa": (CHOOSE, "Q", "question"),
    "strategyqa": ("Read the question and answer yes or no.", "Q", "question"),
    "date": ("Answer question or questions about date inference.", "Q", "question"),
    "sports": (
        "Determine whether a statement is plausible or implausible.", "Statement", "statement"
    ),
    "logical-fallacy": ("You are an AI. Read the input and give your answer.", "Input", "input"),
    "three-objects": (
        "Read the statement and choose the correct answer.", "Statement", "statement"
    ),
    "gsm8k": ("Read the question and give your answer.", "Q", "question"),
    "aqua": (CHOOSE, "Q", "question"),
    "known-unknowns": ("Read the question and choose the proper answer.", "Statement", "question"),
}  # fmt: skip
GSM8K_EXAMPLES = (1649, 407, 4023, 3580)


def records(path):
    if path.suffix == ".json":
        return json.loads(path.read_bytes())["examples"]
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def with_choices(question, options, letters="abcde", separator="\n"):
    lines = [f"({letters[n]}) {option}" for n, option in enumerate(options)]
    return f"{question}\nAnswer Choices:\n{separator.join(lines)}"


def question_and_answer(task, row):
    if "Q" in row:
        letter = re.findall(r"\([a-e]\)", row["A"])[-1]
        return f"{row['Q']}\nAnswer Choices:\n{row['Answer Choices']}", letter
    if task == "csqa":
        options = [choice["text"] for choice in row["question"]["choices"]]
        return with_choices(row["question"]["stem"], options), f"({row['answerKey'].lower()})"
    if task == "aqua":
        options = [option[2:] for option in row["options"]]
        return with_choices(row["question"], options, "ABCDE", " "), f"({row['correct'].lower()})"
    if task == "gsm8k":
        return row["question"], row["answer"].split("#### ")[1]
    options = list(row["target_scores"])
    right = list(row["target_scores"].values()).index(1)
    if task in ("three-objects", "known-unknowns"):
        return with_choices(row["input"], options), f"({'abcde'[right]})"
    return row["input"] + ("." if task == "sports" else ""), options[right].lower()


def reply(task, row, cot):
    answer = question_and_answer(task, row)[1]
    opening = {"sports": "The statement is", "known-unknowns": "The answer should be"}
    direct = f"A: {opening.get(task, 'The answer is')} {answer}."
    if not cot:
        return direct
    if task == "gsm8k":
        steps = enumerate(row["answer"].split("\n")[:-1], 1)
        numbered = "".join(f"{n}): {step.removesuffix('.')}. " for n, step in steps)
        return f"Reasoning: {numbered}\n{direct}"
    if task == "strategyqa":
        return f"A: {row['target'].split('. ', 1)[1]} So the answer is {answer}."
    if task == "three-objects":
        return f"A: {row['A']} So the answer is {answer}."
    if task == "known-unknowns":
        return f"A: {row['A'].split(' So the answer is')[0]} So the answer should be {answer}."
    return f"A: {row['A']}"


def qa_prompt(data_dir, task, item, format, cot):
    """The prompt of a test item, and its right answer."""
    folder, *names = FILES[task]
    train, test = (records(data_dir / "qa/data" / folder / name) for name in names)
    instruction, label, noun = WORDING[task]
    shown = [train[n] for n in (GSM8K_EXAMPLES if task == "gsm8k" else range(4))]
    parts = [
        f"{label}: {question_and_answer(task, row)[0]}\n{reply(task, row, cot)}" for row in shown
    ]
    question, answer = question_and_answer(task, test[item])
    parts.append(f"{label}: {question}" + ("" if cot and task == "gsm8k" else "\nA:"))
    if format == "err":
        parts[0] = f"Examples with similar {NOUNS[0]}:\n{parts[0]}"
        parts[2] = f"Examples with similar {NOUNS[1]}:\n{parts[2]}"
        parts[4] = f"Consider the following {noun}.\n{parts[4]}"
    return f"Instruction: {instruction}\n" + "\n\n".join(parts), answer.strip("()")


def terms(tree):
    """The labels on the path to each token, and to a virtual node above the roots."""

    def path(token):
        head = tree["heads"][token]
        return [tree["deps"][token], *(["ROOT"] if head == token else path(head))]

    return [Counter(["ROOT"]), *(Counter(path(token)) for token in range(len(tree["heads"])))]


def to_nearest(some, others):
    return [min(((a - b) + (b - a)).total() for b in others) for a in some]


def polynomial_distance(one, other):
    one, other = terms(one), terms(other)
    return mean(to_nearest(one, other) + to_nearest(other, one))


def coverage_picks(query, trees, k=4):
    """The positions of the trees that SCOI picks, in order."""

    def syntax(chosen):
        found = [term for n in chosen for term in terms(trees[n])]
        return mean(1 / (1 + distance) for distance in to_nearest(terms(query), found))

    def words(chosen):
        wanted = set(query["words"])
        return len(wanted & {word for n in chosen for word in trees[n]["words"]}) / len(wanted)

    picked, working, records = [], [], {}
    while len(picked) < k:
        measure = words if len(picked) % 2 else syntax
        gains = {n: measure([*working, n]) for n in range(len(trees)) if n not in picked}
        best = max(gains, key=gains.get)
        if gains[best] > records.get(measure, -1):
            records[measure] = gains[best]
            picked.append(best)
            working.append(best)
        else:
            working = []
            del records[measure]
    return picked
