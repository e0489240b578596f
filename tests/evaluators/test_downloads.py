"""A corpus that arrives damaged, or rots in the cache, is never used."""

import gzip
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from ensprompt_chains import InputError
from evaluators import load_task

CORPUS = gzip.compress("".join(f"Zug {n}\tTrain {n}\n" for n in range(50)).encode())


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file that a loopback mirror gives as the German corpus."""
    mirror = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=mirror.serve_forever, args=[0.02], daemon=True).start()
    url = f"http://127.0.0.1:{mirror.server_port}/corpus.de-en.tsv.gz"
    monkeypatch.setattr("evaluators.tasks.translation._CORPORA", {"de": url})
    monkeypatch.setenv("ENSPROMPT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "mt/data/de").mkdir(parents=True)
    for language in ("de", "en"):
        (tmp_path / f"mt/data/de/test.{language}").write_text("Ja\n")
    yield tmp_path / "corpus.de-en.tsv.gz"
    mirror.shutdown()


@pytest.mark.parametrize("damaged", [CORPUS[:-9], b"<html>Sign in</html>", b""])
def test_a_damaged_download_is_refused_and_not_cached(served, damaged, tmp_path):
    served.write_bytes(damaged)
    with pytest.raises(InputError, match="expected checksum"):
        load_task("de-en", data_dir=tmp_path)
    served.write_bytes(CORPUS)
    assert len(load_task("de-en", data_dir=tmp_path).pool) == 50


def test_a_changed_cached_copy_is_fetched_again(served, tmp_path):
    served.write_bytes(CORPUS)
    load_task("de-en", data_dir=tmp_path)
    (tmp_path / "cache/corpora" / served.name).write_bytes(gzip.compress(b"Ja\tYes\n"))
    assert len(load_task("de-en", data_dir=tmp_path).pool) == 50
    served.unlink()
    assert len(load_task("de-en", data_dir=tmp_path).pool) == 50
