"""Before and after: compare variants of a prompt, then load the winner in the app."""

from pathlib import Path

from ensprompt_chains import load_chain, load_model
from evaluators import compare

model = load_model("huggingface:HuggingFaceTB/SmolLM2-135M-Instruct")
# Eight items keep this quick, but can show very little. Drop `limit` for a real test.
findings = compare("demo", model, selectors=["random", "bm25"], limit=8, out="runs/tickets")
print(findings, end="\n\n")

table = findings.tables[0]
for when, variant in [("Before", table.results[0]), ("After", table.winner)]:
    chain = load_chain(Path("runs/tickets", variant.recipe), model)  # All that the app needs.
    print(f"{when}: {variant.variant} answers {chain.invoke('I was charged twice this month.')!r}")
