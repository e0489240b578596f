"""The other ways to generate with a transformers model, each set up to be as fast as it can.

All decode greedily, get the same stops, and end a reply as soon as they are able to.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from langchain_huggingface import HuggingFacePipeline
from transformers import ContinuousBatchingConfig, GenerationConfig, pipeline

__all__ = ["GRIDS", "PEERS", "cut", "one_at_a_time", "running_batcher", "tuned_pipeline"]

Generate = Callable[[list[str], list[str], int], list[str]]


def cut(text: str, stops: list[str]) -> str:
    text = text.lstrip()
    for stop in stops:
        text = text.partition(stop)[0]
    return text.strip()


def one_at_a_time(model, tokenizer, prompt: str, stops: list[str], max_tokens: int) -> str:
    """Plain greedy `generate`, the reference for what a reply should be."""
    inputs = tokenizer(prompt, return_tensors="pt")

    def reply(ids) -> str:
        return tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    def stopped(ids, scores) -> bool:
        return any(stop in reply(ids).lstrip() for stop in stops)

    options = {"do_sample": False, "max_new_tokens": max_tokens, "stopping_criteria": [stopped]}
    return cut(reply(model.generate(**inputs, **options)), stops)


def tuned_pipeline(model, tokenizer, batch_size: int) -> Generate:
    """Left padding, prompts sorted by length, and `stop_strings`."""
    tokenizer.padding_side = "left"
    pipe = pipeline("text-generation", model=model, tokenizer=tokenizer, batch_size=batch_size)
    llm = HuggingFacePipeline(pipeline=pipe, batch_size=batch_size)

    def generate(prompts, stops, max_tokens):
        ordered = sorted(prompts, key=lambda prompt: len(tokenizer.encode(prompt)))
        options = {
            "do_sample": False,
            "max_new_tokens": max_tokens,
            "return_full_text": False,
            "stop_strings": stops or None,
            "tokenizer": tokenizer,
        }
        replies = dict(zip(ordered, llm.batch(ordered, pipeline_kwargs=options), strict=True))
        return [replies[prompt] for prompt in prompts]

    return generate


def harness(model, tokenizer, batch_size: int) -> Generate:
    """lm-evaluation-harness sorts by length and watches for stops by itself."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    lm = HFLM(pretrained=model, tokenizer=tokenizer, batch_size=batch_size)

    def generate(prompts, stops, max_tokens):
        options = {"until": stops, "max_gen_toks": max_tokens, "do_sample": False}
        requests = [Instance("generate_until", {}, (prompt, options), 0) for prompt in prompts]
        return lm.generate_until(requests, disable_tqdm=True)

    return generate


def continuous_batching(model, tokenizer, page_size: int, max_batch_tokens: int, rows: int):
    """Started anew for each call, which costs little on a CPU."""

    def generate(prompts, stops, max_tokens):
        length = max(map(len, tokenizer(prompts).input_ids)) + max_tokens
        settings = {"page_size": page_size, "max_batch_tokens": max_batch_tokens}
        with running_batcher(model, tokenizer, rows, length, **settings) as run:
            return run(prompts, stops, max_tokens)

    return generate


@contextmanager
def running_batcher(
    model, tokenizer, rows: int, length: int, *, page_size: int, **settings
) -> Iterator[Generate]:
    """Continuous batching that keeps its cache and CUDA graphs between calls, as a server does.

    The cache holds `rows` texts of `length` tokens. By default it would fill the card, and with it
    would grow the attention mask and the padding of each graph.
    """
    pages = length // page_size + 1
    batching = ContinuousBatchingConfig(
        page_size=page_size,
        num_blocks=(rows + 1) * pages,
        max_requests_per_batch=rows,
        safety_margin=0,
        **settings,
    )
    greedy = GenerationConfig(do_sample=False, eos_token_id=tokenizer.eos_token_id)

    def generate(prompts, stops, max_tokens):
        """It has no stop strings, so each reply is streamed and cancelled at its stop."""
        encoded, replies = tokenizer(prompts).input_ids, {}
        names = manager.add_requests(encoded, max_new_tokens=max_tokens, streaming=bool(stops))
        for result in manager:
            if result.error:
                raise RuntimeError(result.error)
            text = tokenizer.decode(result.generated_tokens, skip_special_tokens=True)
            if is_stopped := any(stop in text.lstrip() for stop in stops):
                manager.cancel_request(result.request_id)
            if is_stopped or result.is_finished():
                replies.setdefault(result.request_id, text)
            if replies.keys() >= set(names):
                return [replies[name] for name in names]
        raise RuntimeError("Continuous batching stopped before it had answered.")

    with model.continuous_batching_context_manager(
        greedy, continuous_batching_config=batching
    ) as manager:
        yield generate


PEERS = {"pipeline": tuned_pipeline, "lm-eval": harness, "continuous": continuous_batching}
GRIDS = {
    "pipeline": [(2,), (4,), (8,), (16,)],
    "lm-eval": [(1,), (2,), (4,), (8,)],
    "continuous": [(8, 64, 8), (8, 128, 8), (8, 128, 12), (8, 128, 16), (8, 256, 16), (64, 384, 4)],
}
