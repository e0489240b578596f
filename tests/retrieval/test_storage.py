import errno
import gc
import json
from pathlib import Path
from unittest.mock import patch

import pytest
import rank_bm25
import typer
from typer.testing import CliRunner

from ensprompt_chains import BM25ExampleSelector, InputError
from evaluators.cli.tool_commands import index

EXAMPLES = [{"q": "red apples", "a": 1}, {"q": "green pears", "a": 2}, {"q": "plums", "a": 3}]


@pytest.fixture
def folder(tmp_path):
    BM25ExampleSelector(EXAMPLES, k=1, language="en").save(tmp_path / "fruit")
    gc.collect()  # So that what loads next comes from the file.
    return tmp_path / "fruit"


def test_load_restores_the_options_and_indexes_nothing(folder):
    indexed = []
    selector = BM25ExampleSelector.load(str(folder), progress=indexed.append)
    assert selector.select_examples({"q": "pear"}) == [EXAMPLES[1]]
    assert selector.select_examples({"renamed": "plum"}) == [EXAMPLES[2]]
    assert indexed == []


def test_options_given_to_load_win(folder):
    selector = BM25ExampleSelector.load(folder, k=2, language=None)
    assert selector.select_examples({"q": "plum"}) == EXAMPLES[:2]


def test_a_loaded_selector_adds_and_saves_over_its_own_folder(folder):
    earlier, selector = BM25ExampleSelector.load(folder), BM25ExampleSelector.load(folder)
    selector.add_example({"q": "ripe figs", "a": 4})
    selector.save(folder)
    query = {"q": "fig or pear"}
    fresh = BM25ExampleSelector([*EXAMPLES, {"q": "ripe figs"}], language="en")
    assert BM25ExampleSelector.load(folder).scores(query).tolist() == fresh.scores(query).tolist()
    assert list(earlier.pool) == EXAMPLES
    assert len(list(folder.iterdir())) == 1


def test_a_failed_save_leaves_the_old_index(folder):
    full = OSError(errno.ENOSPC, "No space left on device")
    with patch("os.fsync", side_effect=full), pytest.raises(InputError, match="No space left"):
        BM25ExampleSelector([{"q": "other"}]).save(folder)
    assert list(BM25ExampleSelector.load(folder).pool) == EXAMPLES
    assert len(list(folder.iterdir())) == 1


def test_any_changed_byte_or_cut_is_noticed(folder):
    (file,) = folder.iterdir()
    good = file.read_bytes()
    for at in range(0, len(good), 7):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
            file.write_bytes(bad)
            with pytest.raises(InputError, match="Build it again"):
                BM25ExampleSelector.load(folder)


def test_another_version_is_named(folder):
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes().replace(b"version 1", b"version 9", 1))
    with pytest.raises(InputError, match="version 9, and this release reads version 1"):
        BM25ExampleSelector.load(folder)


@pytest.mark.parametrize("name", ["", "missing", "notes.txt"])
def test_a_foreign_folder_is_refused(name, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="no index to load"):
        BM25ExampleSelector.load(tmp_path / name)


def test_a_pool_without_words_is_saved(tmp_path):
    BM25ExampleSelector([{"q": "?"}]).save(tmp_path)
    assert BM25ExampleSelector.load(tmp_path).select_examples({"q": "a"}) == [{"q": "?"}]


def test_a_scorer_is_never_dropped_silently(tmp_path):
    selector = BM25ExampleSelector(EXAMPLES, scorer=rank_bm25.BM25Plus)
    selector.save(tmp_path)
    with pytest.raises(InputError, match="Pass the same scorer"):
        BM25ExampleSelector.load(tmp_path)
    loaded = BM25ExampleSelector.load(tmp_path, scorer=rank_bm25.BM25Plus)
    assert loaded.scores({"q": "plums"}).tolist() == selector.scores({"q": "plums"}).tolist()


def test_the_index_command(tmp_path):
    file, out = tmp_path / "pairs.tsv", tmp_path / "index"
    file.write_text("en\tde\nthe dog\tder Hund\nthe houses\tdie Häuser\n", encoding="utf-8")
    app = typer.Typer()
    app.command()(index)
    command = [str(file), str(out), "--input", "de", "--stem", "de"]
    assert "Indexed 2 examples by de" in CliRunner().invoke(app, command).stdout
    assert BM25ExampleSelector.load(out).select_examples({"de": "Haus"})[0]["en"] == "the houses"
    for more, message in ((["--input", "fr"], "'fr'"), (["--parse", "de"], "not both")):
        with pytest.raises(InputError, match=message):
            CliRunner().invoke(app, command + more, catch_exceptions=False)


def test_an_index_that_release_0_1_0_saved_opens_whole():
    release = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
    expected = json.loads((release / "expected.json").read_text())["index"]
    query = {"ticket": "Order 7 lacks item 18, and I was charged twice"}
    indexed = []
    selector = BM25ExampleSelector.load(release / "index", progress=indexed.append)

    assert indexed == []
    assert list(selector.pool) == expected["examples"]
    assert selector.select_examples(query) == expected["selected"]
    assert selector.scores(query).tolist() == expected["scores"]
