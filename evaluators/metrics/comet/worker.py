"""The script that runs in COMET's environment: a JSON request a line in, a JSON reply a line out.

It can import nothing of ours, and must suit any Python that unbabel-comet does.
"""

from __future__ import annotations

import json
import os
import pickle
import queue
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import IO, Any

REPLY_MARK = b"reply "
NO_COMET = (
    f"Cannot import unbabel-comet in {sys.executable}",
    f'Run: "{sys.executable}" -m pip install unbabel-comet "setuptools<81" "torch>=2.6"',
)
# Classes that checkpoints of old Lightning releases mention. Each is read as a plain dict.
LEGACY_CLASSES = (
    "pytorch_lightning.callbacks.early_stopping.EarlyStopping",
    "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)


class Failure(Exception):
    """An error whose message is ready for the user."""


@contextmanager
def explained(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The libraries wrap the telling error, such as a 403, in a vague one.
        causes = [f"{type(e).__name__}: {e}" for e in (error, error.__cause__) if e]
        raise Failure("\n".join([f"{problem}.", *causes, remedy])) from error


def import_comet() -> Any:
    with explained(*NO_COMET):
        import comet  # type: ignore[import-not-found]
        import torch

        if torch.__version__ < "2.6":  # CVE-2025-32434
            raise ImportError(f"torch {torch.__version__} cannot load checkpoints safely")
    return comet


def download(name: str) -> Path:
    """Not `comet.download_model`, which reports every failure as "not supported"."""
    from huggingface_hub import snapshot_download

    with explained(
        f"Cannot download the COMET checkpoint {name}",
        "Check the name and the connection, set HF_TOKEN if the model is gated, "
        "or give the path of a folder that holds the checkpoint.",
    ):
        return Path(snapshot_download(name))


def weights_file(path: Path) -> Path:
    if path.is_file():
        return path
    files = sorted(path.glob("checkpoints/*.ckpt"))
    if len(files) != 1:
        raise Failure(
            f"Expected one COMET checkpoint at {path / 'checkpoints' / '*.ckpt'}, found "
            f"{len(files)}. Give the path of the .ckpt file, or finish its download."
        )
    return files[0]


def load_weights(comet: Any, file: Path) -> Any:
    import torch

    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"
    os.environ.pop("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", None)
    torch.serialization.add_safe_globals([(dict, name) for name in LEGACY_CLASSES])
    # COMET would leave missing weights random, and score with them.
    warnings.filterwarnings("error", "Found keys that are in the model state dict but not in")
    with explained(
        f"Cannot load the COMET checkpoint {file}",
        "It must be complete, with hparams.yaml in the folder above its own, "
        "and the encoder that it names must be downloadable or on disk.",
    ):
        try:
            return comet.load_from_checkpoint(file)
        except pickle.UnpicklingError as error:
            # torch's own message advises turning the protection off.
            code = re.search(r"GLOBAL (\S+)", str(error))
            fault = f"refers to the code {code[1]}" if code else "is damaged"
            raise ValueError(f"the file {fault}, and only weights are loaded") from None


class Scorer:
    """A loaded checkpoint. Each public method answers the request of that name."""

    def load(self, checkpoint: str, is_local: bool) -> dict[str, Any]:
        with explained(*NO_COMET):
            version = metadata.version("unbabel-comet")
        file = weights_file(Path(checkpoint) if is_local else download(checkpoint))
        self.comet = import_comet()
        self.model = load_weights(self.comet, file)
        self.score([{"src": "Ja.", "mt": "Yes.", "ref": "Yes."}])  # Tries the device too.
        return {"file": str(file), "version": version}

    def fit(self, segments: list[dict[str, str]]) -> dict[str, Any]:
        return {"fits": [self._is_read_whole(segment) for segment in segments]}

    def score(self, segments: list[dict[str, str]]) -> dict[str, Any]:
        import torch

        is_apple_silicon = torch.backends.mps.is_available()
        with explained(
            "COMET failed while scoring", 'If the GPU is at fault, set CUDA_VISIBLE_DEVICES="".'
        ):
            output = self.model.predict(
                segments,
                gpus=int(torch.cuda.is_available() or is_apple_silicon),
                # There COMET asks for forked loaders, which torch refuses without a worker.
                num_workers=int(is_apple_silicon),
                progress_bar=False,
            )
        return {"scores": output.scores}

    def _is_read_whole(self, segment: dict[str, str]) -> bool:
        encoder = self.model.encoder
        lengths = {field: len(encoder.tokenizer.tokenize(text)) for field, text in segment.items()}
        if isinstance(self.model, self.comet.models.UnifiedMetric):  # Reads the texts as one.
            fields = self.model.hparams.input_segments
            marks = 2 + encoder.size_separator * (len(fields) - 1)
            return bool(sum(lengths[field] for field in fields) + marks <= encoder.max_positions)
        if not self.model.requires_references():
            del lengths["ref"]
        # COMET leaves two positions unused, and two hold the start and end marks.
        return bool(max(lengths.values()) <= encoder.max_positions - 4)


def listen(pipe: IO[bytes], requests: queue.SimpleQueue[bytes]) -> None:
    """Exit when the pipe closes, so that we end with our parent even in the midst of scoring."""
    for line in pipe:
        requests.put(line)
    os._exit(0)


def main() -> None:
    # Keep the pipes to ourselves: what the libraries print goes to stderr, and they read nothing.
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Inside a SLURM job, Lightning would take us for one task of a distributed run.
    os.environ.pop("SLURM_NTASKS", None)

    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(incoming, requests), daemon=True).start()
    scorer = Scorer()
    while True:
        request = json.loads(requests.get())
        try:
            reply = getattr(scorer, request.pop("action"))(**request)
        except Failure as failure:
            reply = {"error": str(failure)}
        replies.write(b"\n" + REPLY_MARK + json.dumps(reply).encode() + b"\n")
        replies.flush()


if __name__ == "__main__":
    main()
