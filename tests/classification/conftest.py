import random
import zlib

import numpy as np
import pytest
from fake_models import ScriptedLLM
from langchain_core.embeddings import Embeddings

TOPICS = {
    "billing": ["invoice", "charge", "refund", "payment", "receipt", "price"],
    "account": ["password", "login", "username", "profile", "email", "signup"],
    "shipping": ["parcel", "courier", "delivery", "tracking", "package", "postage"],
}
# No example has these words, which mean the same.
SYNONYMS = {"bill": "billing", "credentials": "account", "freight": "shipping"}
MEANINGS = SYNONYMS | {word: label for label, words in TOPICS.items() for word in [label, *words]}


def make_tickets(count, seed=0, vague=0.0):
    """A vague ticket has no topic word. Only its number, modulo 3, tells its label."""
    draw, rows = random.Random(seed), []
    for i in range(count):
        label = list(TOPICS)[i % 3]
        words = draw.sample(["please", "help", "my", "with", "today", "again", "about"], 3)
        words += [] if draw.random() < vague else draw.sample(TOPICS[label], 2)
        number = 3 * draw.randrange(10**8) + i % 3
        rows.append({"text": f"{' '.join(words)} {number}", "label": label})
    return rows


class TopicEmbeddings(Embeddings):
    def __init__(self):
        self.seen = []

    def embed_documents(self, texts):
        self.seen += texts
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        vector = np.random.default_rng(zlib.crc32(text.encode())).normal(0, 0.1, 6)
        for word in MEANINGS.keys() & text.split():
            vector[list(TOPICS).index(MEANINGS[word])] += 1
        return vector.tolist()


@pytest.fixture
def tickets():
    return make_tickets


@pytest.fixture
def embeddings():
    return TopicEmbeddings()


@pytest.fixture
def oracle():
    """A hosted model that reads the last ticket's number."""

    def respond(prompt):
        number = [word for word in prompt.split() if word.isdigit()][-1]
        return list(TOPICS)[int(number) % 3]

    return ScriptedLLM(respond=respond)


@pytest.fixture
def accuracy():
    def share_right(chain, rows):
        decisions = chain.batch([row["text"] for row in rows])
        return np.mean(
            [one.label == row["label"] for one, row in zip(decisions, rows, strict=True)]
        )

    return share_right
