import asyncio

import pytest
from fake_models import ScriptedChat
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage

from ensprompt_chains import InputError, classification_chain

decisions = pytest.importorskip("langchain_core.decisions")


def ask(chain, state, question):
    request = {"state": state, "questions": {"it": question}}
    return chain.as_decision_model().invoke(request).answers["it"]


@pytest.mark.filterwarnings("ignore:.*beta")
def test_it_routes_an_agent(tickets):
    from langchain.agents.middleware import ModelChoice, ModelRouterMiddleware

    chain = classification_chain(None, tickets(30))
    choices = {
        label: ModelChoice(ScriptedChat(respond=lambda _, label=label: f"{label} here"), label)
        for label in chain.labels
    }
    router = ModelRouterMiddleware(
        choices=choices, instructions="Pick a team.", classifier=chain.as_decision_model()
    )
    agent = create_agent(ScriptedChat(), middleware=[router])

    state = agent.invoke({"messages": [("user", "refund my payment")]})
    later = asyncio.run(agent.ainvoke({"messages": [("user", "parcel tracking")]}))

    assert [one["messages"][-1].text for one in (state, later)] == ["billing here", "shipping here"]
    expected = chain.invoke("refund my payment").probabilities
    assert state["model_route"].probabilities == pytest.approx(expected)


def test_a_choice_is_among_the_labels_offered(tickets):
    chain = classification_chain(None, tickets(30))
    talk = [HumanMessage("login password"), AIMessage("Yes?"), HumanMessage("refund price parcel")]

    def among(*labels):
        return decisions.Choice(instructions="Which?", criteria=dict.fromkeys(labels))

    answer = ask(chain, talk, among("account", "shipping"))

    assert answer.choice == "shipping"
    assert sum(answer.probabilities.values()) == pytest.approx(1)
    with pytest.raises(InputError, match=r"No example has the label \['legal'\]"):
        ask(chain, talk, among("account", "legal"))


def test_a_noul_needs_yes_and_no(tickets):
    rows, question = tickets(30), decisions.Noul(instructions="Is it about money?")
    chain = classification_chain(None, [row | {"label": row["label"] == "billing"} for row in rows])

    assert ask(chain, {"text": "refund price"}, question).noul > 0.5
    assert ask(chain, "parcel courier", question).noul < 0.5
    with pytest.raises(InputError, match="cannot answer a Noul"):
        ask(classification_chain(None, rows), "refund", question)
