"""Keeps a model's scores and the embeddings on disk, so that a benchmark pays for each once."""

import hashlib
import io
import json
import sqlite3

import numpy as np
from langchain_core.embeddings import Embeddings

from ensprompt_chains.models.backend import Backend, LabelScores
from ensprompt_chains.models.registry import backend_for, create_model
from ensprompt_chains.selectors.embedding import load_embeddings


class ArrayCache:
    def __init__(self, path):
        self.database = sqlite3.connect(path, timeout=60)
        self.database.execute("CREATE TABLE IF NOT EXISTS arrays (key PRIMARY KEY, value)")

    def get(self, requests, compute):
        """A list of arrays for each request. `compute` is given the positions of those it lacks."""
        keys = [hashlib.sha256(json.dumps(request).encode()).digest() for request in requests]
        if missing := [i for i, key in enumerate(keys) if not self._read(key)]:
            for i, arrays in zip(missing, compute(missing), strict=True):
                np.savez(file := io.BytesIO(), *arrays)
                self.database.execute(
                    "REPLACE INTO arrays VALUES (?, ?)", (keys[i], file.getvalue())
                )
            self.database.commit()
        return [list(np.load(io.BytesIO(self._read(key)[0])).values()) for key in keys]

    def _read(self, key):
        return self.database.execute("SELECT value FROM arrays WHERE key = ?", (key,)).fetchone()


class CachedEmbeddings(Embeddings):
    def __init__(self, name, cache):
        self.name, self.cache = name, cache

    def embed_documents(self, texts):
        def compute(missing):
            vectors = load_embeddings(self.name).embed_documents([texts[i] for i in missing])
            return [[np.float32(vector)] for vector in vectors]

        return [vector for [vector] in self.cache.get([(self.name, t) for t in texts], compute)]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


class CachedBackend(Backend):
    """A local model. With `is_local` off, it is used as a hosted one: for label scores only."""

    def __init__(self, name, cache, *, is_local=True):
        super().__init__(create_model(name, dtype="bfloat16"))
        self.spec, self.cache, self.is_local = name, cache, is_local
        #: The label that the model itself prefers, for each prompt of the latest call.
        self.preferred = {}

    def score(self, prompts, continuations, *, depths=()):
        def compute(missing):
            found = backend_for(self.runnable).score(
                [prompts[i] for i in missing], [continuations[i] for i in missing], depths=depths
            )
            return [one if depths else one[:1] for one in found]

        asked = [
            (prompt.text, labels) for prompt, labels in zip(prompts, continuations, strict=True)
        ]
        found = self.cache.get([(self.spec, *one, depths) for one in asked], compute)
        self.preferred = {
            text: labels[one[0].argmax()].strip()
            for (text, labels), one in zip(asked, found, strict=True)
        }
        return [LabelScores(one[0], one[1] if depths else None) for one in found]
