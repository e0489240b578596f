"""What .ci/packages does in each new environment. Usage: package_cases.py CASE

What a case prints must be the same at the lowest versions and the newest. The rest goes to stderr.
"""

import json
import re
import subprocess
import sys
import warnings
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from langchain_core.prompts import PromptTemplate
from pydantic import BaseModel
from scripted_server import ScriptedServer

import ensprompt_chains as ec
import evaluators

MODEL = "huggingface:HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = Path(sys.executable).with_name("ensprompt")
DEMO = Path(evaluators.__file__).with_name("tasks") / "demo_tickets.csv"
TICKETS = list(ec.read_examples(DEMO))
QUERY = {"ticket": "I was charged twice."}
STAYS = [
    {"text": "Two nights in Bern.", "stay": {"city": "Bern", "nights": 2}},
    {"text": "A hotel in Oslo.", "stay": {"city": "Oslo"}},
]


class Stay(BaseModel):
    city: str
    nights: int | None = None


def stay_prompt():
    return ec.ERRPromptTemplate(
        examples=STAYS,
        example_prompt=PromptTemplate.from_template("Text: {text}\nJSON: {stay}"),
        suffix="Text: {text}\nJSON:",
    )


def ensprompt(*arguments):
    subprocess.run([COMMAND, *arguments], stdout=sys.stderr, check=True)


def show_selection(selector, examples=TICKETS, **options):
    print(selector(examples, input_keys=["ticket"], k=2, **options).select_examples(QUERY))


def show_scores(findings):
    print([(one.name, one.n, round(one.score, 4), round(one.low, 4)) for one in findings.results])


def base(url):
    model = ec.load_model("openai:m", base_url=url)
    print(ec.few_shot_chain(stay_prompt(), model).invoke("Three nights in Riga."))
    show_selection(ec.BM25ExampleSelector)
    print(ec.classification_chain(None, TICKETS).invoke(QUERY).label)

    Path("rows.parquet").write_bytes(b"PAR1")
    study = evaluators.Study.of(tasks=[{"data": "demo"}], models=[{"model": model}])
    for extra, use in [
        ("local", lambda: ec.load_model(MODEL)),
        ("syntax", lambda: show_selection(ec.PolynomialExampleSelector, language="en")),
        ("embedding", lambda: show_selection(ec.EmbeddingExampleSelector)),
        ("eval", lambda: list(ec.read_examples("rows.parquet"))),
        ("eval", lambda: evaluators.compare("demo", model, out="run")),
        ("comet", lambda: evaluators.Comet().prepare()),
        ("ray", lambda: evaluators.run_study(study, ray=True)),
    ]:
        try:
            use()
        except ec.MissingExtraError as error:
            check_advice(extra, str(error))
        else:
            sys.exit(f"The base install has {extra}.")
    check_advice("eval", subprocess.run([COMMAND], capture_output=True, text=True).stderr.strip())


def check_advice(extra, message):
    print(message)
    assert re.fullmatch(rf'.* pip install "ensprompt-chains\[{extra}\]"', message)


def large(url):
    pool = [{"ticket": f"{row['ticket']} {n}"} for n in range(400) for row in TICKETS]
    show_selection(ec.BM25ExampleSelector, pool)
    for module in ("vocabulary", "top_k"):  # Each is imported only where it is about to run.
        assert f"ensprompt_chains.retrieval.bm25.accelerated.{module}" in sys.modules


def syntax(url):
    show_selection(ec.PolynomialExampleSelector, language="en")
    show_selection(ec.CoverageExampleSelector, language="en")


def embedding(url):
    show_selection(ec.EmbeddingExampleSelector)


def evaluation(url):
    import datasets
    import pandas

    frame = pandas.DataFrame(TICKETS)
    frame.to_excel("rows.xlsx", index=False)
    frame.to_parquet("rows.parquet")
    for source in ("rows.xlsx", "rows.parquet"):
        assert list(ec.read_examples(source)) == TICKETS
    model = ec.load_model("openai:m", base_url=url)
    dataset = datasets.Dataset.from_list(TICKETS)
    show_scores(evaluators.compare(dataset, model, metric="chrf", limit=8))
    ensprompt("compare", "--help")
    for command, *options in [("compare", "rows.xlsx"), ("tune", "rows.parquet", "--budget", "99")]:
        ensprompt(command, *options, "--model", "openai:m", "--base-url", url, "--out", command)
        assert "image/svg" in Path(command, "report.html").read_text(encoding="utf-8")
        show_scores(findings := evaluators.load_findings(command))
        print(findings.to_pandas().shape)


def comet(url):
    from evaluators.metrics.comet import comet_python

    tiny_comet = Path(__file__).parents[1] / "evaluators/metrics/tiny_comet.py"
    segments = json.dumps([{"src": "Ja.", "mt": "Yes!", "ref": "Yes."}])
    command = [comet_python(), "-I", tiny_comet, Path.cwd()]
    subprocess.run(command, input=segments, text=True, stdout=sys.stderr, check=True)
    prediction = evaluators.Prediction("Ja.", "Yes!", "Yes.")
    print(evaluators.Comet("regression").statistics([prediction]).round(2))


def ray(url):
    from langchain_core.language_models import FakeListLLM

    from evaluators.execution.cluster import Workers

    warnings.filterwarnings("error", "Ray has no")  # It would then reach beyond this machine.
    started, start = [], Workers._start
    Workers._start = lambda self: started.append(start(self))
    model = FakeListLLM(responses=["billing"])  # A hosted model would be called from here.
    study = evaluators.Study.of(tasks=[{"data": "demo", "limit": 8}], models=[{"model": model}])
    show_scores(evaluators.run_study(study, ray=True))
    assert started


def local(url):
    import torch

    model = ec.load_model(MODEL, max_tokens=24)
    for schema in (None, Stay):
        chain = ec.few_shot_chain(stay_prompt(), model, schema=schema)
        print(chain.batch(["A room in Riga for 3 nights.", "Five nights in Lima."]))
    print(model.invoke("The three largest cities of France are"))
    print(ec.classification_chain(model, TICKETS[:24]).invoke(QUERY).label)
    # Where the fused layers fail, stock code runs without a word.
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    is_on_cpu = model.pipeline.device.type == "cpu"
    assert model.weights.scheduler().network.is_fused == (has_avx512 and is_on_cpu)


def demo(url):
    """Not compared: a reply or two in a hundred differ between the ends."""
    ensprompt("compare", "demo", "--model", MODEL)


def short_demo(url):
    ensprompt("compare", "demo", "--model", MODEL, "--limit", "8")


def installed_versions():
    """Those of our own requirements, of any extra."""
    names = {re.match(r"[\w-]+", one)[0] for one in metadata.requires("ensprompt-chains")}
    for name in sorted(names, key=str.lower):
        with suppress(metadata.PackageNotFoundError):
            yield f"{name} {metadata.version(name)}"


if __name__ == "__main__":
    print(", ".join(installed_versions()), file=sys.stderr)
    cases = globals() | {"eval": evaluation, "wheel": demo, "git": short_demo}
    with ScriptedServer(lambda prompt: "billing") as server:
        cases[sys.argv[1]](server.url)
