from base64 import b64encode
from functools import partial
from types import ModuleType, SimpleNamespace

import pytest
from langchain_core.runnables import RunnableBranch, RunnableLambda, RunnablePassthrough
from langchain_openai import ChatOpenAI
from scripted_server import error

from ensprompt_chains import ModelError, classification_chain, load_model
from evaluators import Study, compare, evaluate
from evaluators.report.page import write_report
from evaluators.study.spec import ModelOptions

KEY, PASSWORD, HEADER, QUERY = (
    "k3y-0123456789",
    "pa55@word-of-12",
    "h3ader-0123456",
    "qu3ry-01234567",
)
SECRETS = [
    KEY,
    PASSWORD,
    "pa55%40word",
    HEADER,
    QUERY,
    b64encode(f"me:{PASSWORD}".encode()).decode(),
]


@pytest.fixture(params=["by name", "loaded", "stock", "wrapped"])
def given(request, server):
    """A model with a secret in every place that can hold one, as `compare`'s arguments."""
    options = {
        "base_url": server.url.replace("://", f"://me:{PASSWORD.replace('@', '%40')}@"),
        "api_key": KEY,
        "default_headers": {"X-Gateway": HEADER},
        "default_query": {"code": QUERY},
        "max_retries": 0,
    }
    return {
        "by name": lambda: {"model": "openai:m", "model_options": options},
        "loaded": lambda: {"model": load_model("openai:m", **options)},
        "wrapped": lambda: {
            "model": load_model("openai:m", **options).with_fallbacks(
                [load_model("openai:n", **options)]
            )
        },
        "stock": lambda: {"model": ChatOpenAI(model="m", **options)},
    }[request.param]()


def echo(server):
    return f"You sent {KEY}, {PASSWORD} and {QUERY} in {dict(server.headers[-1])}"


def leaks(text):
    return [secret for secret in SECRETS if secret in text]


@pytest.mark.filterwarnings("ignore:The model gave no answer")
def test_no_secret_reaches_the_run_folder(given, server, out):
    def respond(prompt):
        """It fails by the ticket, so that every variant answers the same items."""
        fails = len(prompt.rpartition("Ticket:")[2]) % 2
        return error(500, message=echo(server)) if fails else echo(server)

    server.respond = respond
    findings = compare("demo", limit=6, out=out, **given)
    write_report(findings)
    assert "You sent ***, *** and ***" in str(findings)
    assert any(result.n for result in findings.results)
    files = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert not leaks(files.decode(errors="replace") + repr(findings))


@pytest.mark.parametrize("given", ["stock"], indirect=True)
@pytest.mark.parametrize("way", ["classifier", "step", "label scores"])
def test_no_secret_is_stored_when_a_model_that_scores_labels_fails(given, server, out, way):
    rows = [{"text": f"item{i}", "label": "ab"[i % 2]} for i in range(12)]
    test = [{"text": "fails", "label": "a"}, {"text": "works", "label": "b"}]
    server.respond = lambda prompt: error(500, message=echo(server)) if "fails" in prompt else "a"

    if way == "label scores":
        compare(test, **given, examples=rows, selectors="random", metric="brier", out=out)
    else:
        chain = classification_chain(given["model"], rows, skip_sure=False)
        evaluate(
            chain if way == "classifier" else RunnablePassthrough() | chain,
            test,
            kind="label",
            out=out,
        )

    stored = (out / "store.sqlite").read_bytes().decode(errors="replace")
    assert "You sent" in stored
    assert not leaks(stored)


def without_source(code, **names):
    """A function as an interactive session makes it, with these globals."""
    return eval(code, {"__name__": "__main__", **names})


def in_a_module(model):
    clients = ModuleType("clients")
    clients.model = model
    return without_source("lambda row: clients.model.invoke(row['text'])", clients=clients)


def in_a_helper(model):
    def ask(text, models={"small": model}):  # noqa: B006
        return models["small"].invoke(text)

    return lambda row: ask(row["text"])


def in_an_object(model):
    app = SimpleNamespace(parts=[model])
    return lambda row: app.parts[0].invoke(row["text"])


def in_a_cycle(model):
    chain = RunnableLambda(lambda row: chain and model.invoke(row["text"]))
    return RunnableBranch((lambda _: True, chain), RunnablePassthrough())


HIDDEN = {
    "closure": lambda model: lambda row: model.invoke(row["text"]),
    "global": lambda model: without_source("lambda row: model.invoke(row['text'])", model=model),
    "partial": lambda model: partial(lambda one, row: one.invoke(row["text"]), model),
    **{one.__name__: one for one in (in_a_module, in_a_helper, in_an_object, in_a_cycle)},
}


@pytest.mark.parametrize("given", ["stock"], indirect=True)
@pytest.mark.parametrize("place", HIDDEN)
def test_no_secret_is_stored_of_a_model_inside_a_function(given, server, out, place):
    test = [{"text": "fails", "label": "a"}, {"text": "echoes", "label": "b"}]
    server.respond = lambda prompt: (
        error(500, message=echo(server)) if "fails" in prompt else echo(server)
    )

    found = evaluate(RunnablePassthrough() | HIDDEN[place](given["model"]), test, out=out)

    files = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert "You sent" in str(found.answers[0])
    assert not leaks(files.decode(errors="replace") + repr([found, found.answers]))


def test_a_functions_data_is_not_taken_for_a_secret():
    routes = {"query": "customer_support"}
    chain = RunnableLambda(lambda row: routes["query"])

    assert evaluate(chain, [{"text": "x", "label": "customer_support"}]).score == 1


@pytest.mark.parametrize("status", [400, 401, 404])
def test_no_secret_reaches_an_error(given, server, status):
    server.respond = lambda prompt: error(status, message=echo(server))
    with pytest.raises(ModelError) as raised:
        compare("demo", limit=1, **given)
    assert not leaks(str(raised.getrepr(style="native")))


def test_no_secret_reaches_a_repr(given):
    model = ModelOptions.of(given["model"], **given.get("model_options", {}))
    assert not leaks(repr(Study.of(tasks=[{"data": "demo"}], models=[model])))
