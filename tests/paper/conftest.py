"""Made-up data in the layout of the authors' release."""

import json
from pathlib import Path

import pytest
from paper_reference import FILES, GSM8K_EXAMPLES

SIZE = 200
NAMES = ["Ada", "Bo", "Cyril", "Dara", "Eun"]
SENTENCES = {
    "en": "She says that the ferry {} leaves at noon.",
    "de": "Sie sagt, dass die Fähre {} mittags ablegt.",
    "fr": "Elle dit que le bac {} part à midi.",
    "ru": "Она говорит, что паром {} уходит в полдень.",
}


def scored(question, options, right, **more):
    scores = {option: int(option == right) for option in options}
    return {"input": question, "target_scores": scores, **more}


def worked(n, separator):
    options = separator.join(map("({}) {}".format, "abcde", NAMES))
    reasoning = f"It cannot be (e). So the answer is ({'abcd'[n % 4]})."
    return {"Q": f"Who mended kite {n}?", "Answer Choices": options, "A": reasoning}


def record(task, n):
    """Row n of a benchmark. As in the authors' files, some are sorted by their label."""
    late, letter = n >= SIZE // 2, "ABCDE"[n % 5]
    match task:
        case "csqa":
            choices = [{"label": a, "text": b} for a, b in zip("ABCDE", NAMES, strict=True)]
            question = {"stem": f"Who keeps hive {n}?", "choices": choices}
            return {"answerKey": letter, "question": question}
        case "aqua":
            options = [f"{one}){n + more}(√2)" for more, one in enumerate("ABCDE")]
            return {"question": f"How long is rope {n}?", "options": options, "correct": letter}
        case "gsm8k":
            steps = f"Bo has {n}+1 = <<{n}+1={n + 1}>>{n + 1} figs.\nNone is eaten"
            return {
                "question": f"Bo adds a fig to {n}. How many?",
                "answer": f"{steps}\n#### {n + 1}",
            }
        case "strategyqa":
            right = ["Yes", "No"][n % 2]
            facts = f"{right}. Barge {n} is made of oak. Its load is {{unknown}}."
            return scored(f"Would barge {n} float?", ["Yes", "No"], right, target=facts)
        case "date":
            days = [f"05/{day:02}/{1800 + n}" for day in (3, 4, 5)]
            reasoning = f"Add a day. So the answer is {days[1]}."
            return scored(f"What follows 3 May {1800 + n}?", days, days[1], A=reasoning)
        case "sports":
            labels = ["plausible", "implausible"]
            reasoning = f"Dara rows. So the statement is {labels[late]}."
            return scored(f"Dara won heat {n}", labels, labels[late], A=reasoning)
        case "logical-fallacy":
            labels = ["Valid", "Invalid"]
            reasoning = f"Look at the premise. So the answer is {labels[n % 2].lower()}."
            return scored(f"Owl {n} hoots, so it is awake.", labels, labels[n % 2], A=reasoning)
        case "three-objects":
            options = [f"{name} is first." for name in NAMES[:3]]
            return scored(f"Three wait in queue {n}.", options, options[n % 3], A="Sort them.")
        case "known-unknowns":
            options = [f"{n} kg", "Unknown"]
            reasoning = f"Check the label. So the answer is {options[n % 2]}."
            return scored(f"How heavy is crate {n}?", options, options[n % 2], A=reasoning)


def write(path: Path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@pytest.fixture(scope="session")
def own_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for task, (folder, train, test) in FILES.items():
        examples = max(GSM8K_EXAMPLES) + 1 if task == "gsm8k" else 4
        files = {
            test: [record(task, n) for n in range(SIZE)],
            train: [record(task, SIZE + n) for n in range(examples)],
        }
        if task == "csqa":
            files["train_rand_split_original"] = files[train]
        if task in ("csqa", "aqua"):
            files[train] = [worked(n, "\n" if task == "csqa" else " ") for n in range(4)]
        for name, rows in files.items():
            objects = [{"examples": rows}] if name.endswith(".json") else rows
            write(root / "paper/qa/data" / folder / name, map(json.dumps, objects))
    for language in ("de", "fr", "ru"):
        for side in (language, "en"):
            sentences = map(SENTENCES[side].format, range(SIZE))
            write(root / f"paper/mt/data/{language}/test.{side}", sentences)
        pair = f"{SENTENCES[language]}\t{SENTENCES['en']}"
        pairs = [pair.format(n, n) for n in range(SIZE, SIZE + 12)]
        write(root / f"pools/{language}-en.tsv", pairs)
    return root


@pytest.fixture(params=["own_data", "shared_data"])
def data(request):
    """Our data, and then the authors' where they are present."""
    return request.getfixturevalue(request.param)
