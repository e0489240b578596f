"""How often `tune` claims a gain that is not there, and how often its interval holds the truth.

    python benchmarks/tuning_honesty.py [--runs 400]

Each run is a whole `tune` on a simulated model, whose chance of a right answer is known.
"""

import argparse
import random
import re
import tempfile

from langchain_core.language_models import LLM

from ensprompt_chains import load_recipe
from evaluators import tune

ROWS = [{"text": f"item{i}", "answer": ("yes", "no")[i % 2]} for i in range(400)]
PROMPTS = {
    "selectors": ["fixed", "random", "bm25"],
    "k": [2, 4],
    "seeds": [0],
    "embeddings": "none",
}


class Simulated(LLM):
    """On half of the items all prompts have the same luck, as with a real model."""

    run: int
    gain_from_headings: float
    _llm_type = "simulated"

    def chance(self, prompt):
        return 0.55 + self.gain_from_headings * ("Examples with" in prompt)

    def _call(self, prompt, stop=None, run_manager=None, **kwargs):
        item = int(re.findall(r"item(\d+)", prompt)[-1])
        luck = random.Random(f"{self.run} {prompt if item % 4 < 2 else item}").random()
        return ("yes", "no")[(item + (luck >= self.chance(prompt))) % 2]


def simulate(runs, gain_from_headings, budget=400):
    """The number of runs that claimed a gain, and of those whose interval held the true gain."""
    claims = covered = 0
    for run in range(runs):
        model = Simulated(run=run, gain_from_headings=gain_from_headings)
        with tempfile.TemporaryDirectory() as out:
            tuning = tune(ROWS, model, budget=budget, seed=run, out=out, **PROMPTS)
            winner = load_recipe(tuning.folder / tuning.challenger.recipe)
        truth = model.chance(winner.format(text="item0")) - model.chance("")
        claims += tuning.gain.verdict == "better"
        covered += tuning.gain.low <= truth <= tuning.gain.high
    return claims, covered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    for gain in (0, 0.1):
        claims, covered = simulate(runs, gain)
        print(f"Headings gain {gain}: {claims} of {runs} claim a gain; {covered} intervals cover.")
