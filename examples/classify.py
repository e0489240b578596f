"""Routes support tickets, says how sure it is, and learns from a correction."""

from importlib.resources import files

from ensprompt_chains import classification_chain, load_chain

MODEL = "huggingface:HuggingFaceTB/SmolLM2-135M-Instruct"

chain = classification_chain(
    MODEL,
    files("evaluators.tasks") / "demo_tickets.csv",
    input_keys=["ticket"],
    target="team",
    embeddings="huggingface:sentence-transformers/all-MiniLM-L6-v2",
    max_calls=60,
)
print(f"Right on {chain.held_out_accuracy:.0%} of the held-out examples")

for ticket in ["I was charged twice.", "My password is not accepted.", "Hello?"]:
    decision = chain.invoke(ticket)
    print(f"{ticket} {decision.label}, {decision.confidence:.0%} sure")

chain.upsert_example({"ticket": "Hello?", "team": "front desk"})
chain.save("tickets.json")
print("Hello?", load_chain("tickets.json", MODEL).invoke("Hello?").label)
