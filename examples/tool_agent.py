"""An agent with tool-call examples: add them, compare variants, ship the winner."""

from pathlib import Path

from langchain.agents import create_agent

from ensprompt_chains import FewShotMiddleware, load_model, load_recipe
from evaluators import compare


def forecast(city: str, days: int) -> str:
    """The weather in a city over the next days."""
    return f"Sunny in {city} for {days} days."


def local_time(city: str) -> str:
    """The time in a city."""
    return f"Noon in {city}."


tools = [forecast, local_time]
model = load_model("openai:gpt-5-mini")  # Needs OPENAI_API_KEY, or OPENAI_BASE_URL for your server.
call = {"name": "forecast", "args": {"city": "Bern", "days": 1}}
few_shot = FewShotMiddleware([{"question": "Is it dry in Bern today?", "calls": [call]}])
question = {"messages": [("user", "Will it rain in Riga in the next 2 days?")]}

agent = create_agent(model, tools, middleware=[few_shot])  # Convert.
print("Converted:", agent.invoke(question)["messages"][-1].text)

data = Path(__file__).parent / "data/requests.jsonl"  # Too few rows to show much. Use your own.
prompt = few_shot.prompt
findings = compare(data, model.bind_tools(tools), prompt=prompt, selectors=["bm25"], out="runs/bot")
print(findings)

winner = load_recipe(Path("runs/bot", findings.tables[0].winner.recipe), prompt=prompt)
agent = create_agent(model, tools, middleware=[FewShotMiddleware(winner)])  # Ship.
print("Shipped:", agent.invoke(question)["messages"][-1].text)
