"""An app with structured output: convert its prompt, compare variants, ship the winner."""

from pathlib import Path

from langchain_core.prompts import ChatPromptTemplate, FewShotChatMessagePromptTemplate
from pydantic import BaseModel

from ensprompt_chains import EnsembleChatPromptTemplate, load_model, load_recipe
from evaluators import compare


class Stay(BaseModel):
    city: str
    nights: int | None = None
    breakfast: bool | None = None


few_shot = FewShotChatMessagePromptTemplate(
    examples=[{"text": "Two nights in Bern.", "stay": '{"city": "Bern", "nights": 2}'}],
    example_prompt=ChatPromptTemplate([("human", "{text}"), ("ai", "{stay}")]),
)
prompt = ChatPromptTemplate(
    [("system", "Extract the stay."), few_shot, ("placeholder", "{history}"), ("human", "{text}")]
)
model = load_model("huggingface:HuggingFaceTB/SmolLM2-135M-Instruct").with_structured_output(Stay)
inputs = {"text": "A room in Riga for 3 nights.", "history": []}

app = EnsembleChatPromptTemplate.from_prompt(prompt) | model  # Convert.
print("Converted:", repr(app.invoke(inputs)))

data = Path(__file__).parent / "data/stays.jsonl"  # Too few rows to show much. Use your own.
findings = compare(data, model, prompt=prompt, selectors=["bm25"], out="runs/stays")  # Compare.
print(findings)

app = load_recipe(Path("runs/stays", findings.tables[0].winner.recipe), prompt=prompt) | model
print("Shipped:", repr(app.invoke(inputs)))
