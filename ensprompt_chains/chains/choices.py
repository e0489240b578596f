"""A multiple-choice chain whose options come with each input."""

from typing import Any

from langchain_core.runnables import RunnableParallel, RunnableSequence

from ensprompt_chains.answers.options import option_texts


def with_choices_from(key: str, chain: Any) -> RunnableSequence[Any, Any]:
    """A `few_shot_chain` of the kind `choice` that also knows an option by its text."""
    *steps, parser = chain.steps

    def options_of(inputs: dict[str, Any]) -> tuple[str, ...]:
        return option_texts(inputs.get(key))

    def read_choice(asked: dict[str, Any]) -> Any:
        return parser.model_copy(update={"choices": asked["options"]}).parse_output(asked["reply"])

    ask = RunnableParallel(reply=RunnableSequence(*steps), options=options_of)
    return RunnableSequence(ask, read_choice, name=chain.name)
