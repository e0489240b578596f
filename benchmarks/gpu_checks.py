"""What plain forward passes of transformers say of a label's score and of a reply."""

from itertools import pairwise
from math import inf

import torch

# In nats. Rounding to bfloat16 costs a fraction of this, and a wrong prompt several times more.
TOLERANCE = 0.25


@torch.inference_mode()
def _log_probabilities(model, tokenizer, prompt, endings):
    """The log-probability of each ending's tokens, and of the likeliest token in each place."""
    start = tokenizer.encode(prompt)
    endings = tokenizer(endings, add_special_tokens=False).input_ids
    width = max(map(len, endings))
    rows = [start + one + [tokenizer.pad_token_id] * (width - len(one)) for one in endings]
    ids = torch.tensor(rows, device=model.device)
    logits = model(input_ids=ids[:, :-1], use_cache=False, logits_to_keep=width).logits
    scores = logits.float().log_softmax(2)
    chosen = scores.gather(2, ids[:, -width:, None])[..., 0]
    is_text = ids[:, -width:] != tokenizer.pad_token_id
    return chosen * is_text, scores.amax(2) * is_text


def label_scores(model, tokenizer, prompt, labels):
    """One batch, with a row for each label."""
    return _log_probabilities(model, tokenizer, prompt, labels)[0].sum(1).tolist()


def shortfall(model, tokenizer, prompts, replies, length):
    """The most by which a written token is less likely than the best; infinite at a wrong length.

    Replies cannot be compared as text, since in bfloat16 they part at the first near tie.
    """
    worst = []
    for prompt, reply in zip(prompts, replies, strict=True):
        if len(reply.split()) != length:
            return inf
        chosen, best = _log_probabilities(model, tokenizer, prompt, [f" {reply.strip()}"])
        worst.append((best - chosen).max())
    return float(torch.stack(worst).max())


def draftable_share(prompts, replies):
    """The share of written tokens that had followed the same token before: all a draft can win."""
    repeats = []
    for prompt, reply in zip(prompts, replies, strict=True):
        seen = set(pairwise(words := prompt.split()))
        for pair in pairwise([words[-1], *reply.split()]):
            repeats.append(pair in seen)
            seen.add(pair)
    return sum(repeats) / max(len(repeats), 1)
