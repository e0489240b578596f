"""From a CSV file to a tuned recipe to a running chain."""

from importlib.resources import files

from ensprompt_chains import load_chain, load_model
from evaluators import tune

tickets = files("evaluators.tasks") / "demo_tickets.csv"  # Or the path of your own file.
model = load_model("huggingface:HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=8)

# This budget keeps the example quick. A real search needs about 1,000 calls.
tuning = tune(tickets, model, budget=100, k=[2, 4], out="runs/tuned")
print(tuning, end="\n\n")

answer = load_chain(tuning.recipe, model).invoke("I was charged twice this month.")
print("The chain answers:", answer.label if tuning.chosen.is_classifier else answer)
