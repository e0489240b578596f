"""The SQLite file in a run folder. `schema.sql` describes it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest

from ensprompt_chains import InputError
from ensprompt_chains.errors import require
from ensprompt_chains.models.faults import Fault
from evaluators.store.keys import ModelKey, digest, to_json
from evaluators.store.migrations import is_version_1_model, migrate, stops_of_version_1
from evaluators.store.rows import CellRow, Reply, RunRow, StoredCell, TaskRow, Trial
from evaluators.tasks.task import Item

VERSION = 2
FILE_NAME = "store.sqlite"
_APPLICATION_ID = int.from_bytes(b"ENSP")
_REPLY = ", ".join(["reply", *Reply._fields[1:]])


class NotBegunError(InputError):
    """The store was made, but its first run ended before it had stored anything."""

    def __init__(self) -> None:
        super().__init__("The run stopped before it began. Start it again.")


@contextmanager
def open_store(folder: Path | None, *, to_run: bool) -> Iterator["Store"]:
    """The folder's store, or a temporary one. Only one process at a time can open it `to_run`."""
    path = None if folder is None else folder / FILE_NAME
    if path and not to_run and not path.is_file():
        raise InputError(
            f"{folder} is no run folder: it has no {FILE_NAME}. Give the --out of a run."
        )
    try:
        with ExitStack() as stack:
            if path and to_run:
                stack.enter_context(_lock(path.parent))
            # SQLite keeps a nameless database in a temporary file, not in memory.
            database = stack.enter_context(closing(sqlite3.connect(path or "", timeout=60)))
            _prepare(database, path, to_run=to_run)
            yield Store(database)
            database.commit()  # After a fault, what is half written is rolled back instead.
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            remedy = "Restore it from a copy, or use another folder."
        else:
            remedy = (
                "Check the free disk space and permissions, and run again; the replies are kept."
            )
        raise InputError(f"Cannot use {path or 'a temporary store'}: {error}. {remedy}") from None


def _lock(folder: Path) -> AbstractContextManager[Any]:
    require("eval", "filelock")
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another run is using {folder}. Wait for it, or use another folder."
        ) from None


def _prepare(database: sqlite3.Connection, path: Path | None, *, to_run: bool) -> None:
    def ask(query: str) -> Any:
        return database.execute(query).fetchone()[0]

    if not ask("SELECT count(*) FROM sqlite_master"):
        if path and not to_run:
            raise NotBegunError
        schema = files(__package__).joinpath("schema.sql").read_text(encoding="ascii")
        database.executescript(
            f"PRAGMA journal_mode = WAL; BEGIN; {schema} PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {VERSION}; COMMIT;"
        )
    if ask("PRAGMA application_id") != _APPLICATION_ID:
        raise InputError(f"{path} was not written by ensprompt. Use another folder.")
    migrate(database)
    if (found := ask("PRAGMA user_version")) != VERSION:
        raise InputError(f"{path} is a version {found} store. Upgrade ensprompt-chains to read it.")
    # With a write-ahead log this survives a killed process, and a power cut costs only the tail.
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("PRAGMA cache_size = -65536")  # 64 MB: the index of two million calls.


class Store:
    """Every query, in one place. Writes last once `commit` is called."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._run = database.execute
        self._run_many = database.executemany

    def commit(self) -> None:
        self._database.commit()

    def add_run(self, run: RunRow) -> None:
        self._run("INSERT INTO runs (info) VALUES (?)", [to_json(run)])
        self.commit()

    def runs(self) -> list[RunRow]:
        """The oldest first."""
        rows = self._run("SELECT info FROM runs ORDER BY id")
        return [RunRow(**json.loads(info)) for (info,) in rows]

    def has_replies(self, cell: int) -> bool:
        query = "SELECT 1 FROM trials JOIN calls ON key = call WHERE cell = ? AND reply IS NOT NULL"
        return self._run(query, [cell]).fetchone() is not None

    def add_task(self, row: TaskRow, items: Sequence[Item]) -> bytes:
        task = digest(row)
        if self._run("INSERT OR IGNORE INTO tasks VALUES (?, ?)", [task, to_json(row)]).rowcount:
            fields = ((one.inputs, one.accepted, one.choices, one.given_target) for one in items)
            rows = ((task, i, *map(to_json, item)) for i, item in enumerate(fields))
            self._run_many("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?)", rows)
        return task

    def items(self, task: bytes) -> list[Item]:
        rows = self._run(
            "SELECT inputs, target, choices, coalesce(given_target, 'null') FROM items"
            " WHERE task = ? ORDER BY position",
            [task],
        )
        items = []
        for inputs, accepted, choices, given in (map(json.loads, row) for row in rows):
            target, *others = accepted if isinstance(accepted, list) else [accepted]
            items.append(Item(inputs, target, choices, given, tuple(others)))
        return items

    def find_model(self, key: ModelKey) -> bytes:
        """The id under which this model's replies are stored, or will be."""
        query = "SELECT id, info FROM models WHERE fingerprint IS ? ORDER BY rowid DESC"
        known = self._run(query, [key.fingerprint]).fetchone()
        if not known or stops_of_version_1(key):
            for model, info in self._run(query, [None]).fetchall():
                if is_version_1_model(model, json.loads(info), key):
                    return bytes(model)
        return bytes(known[0]) if known else key.fingerprint

    def add_model(self, key: ModelKey) -> bytes:
        model = self.find_model(key)
        if model == key.fingerprint or not stops_of_version_1(key):
            self._run(
                "INSERT INTO models VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET fingerprint = ?3",
                [model, to_json(key.without_secrets()), key.fingerprint],
            )
        return model

    def add_cell(self, task: bytes, model: bytes, row: CellRow) -> int:
        fingerprint = digest(task.hex(), model.hex(), row)
        self._run(
            "INSERT OR IGNORE INTO cells VALUES (NULL, ?, ?, ?, ?)",
            [fingerprint, task, model, to_json(row)],
        )
        (cell,) = self._run("SELECT id FROM cells WHERE fingerprint = ?", [fingerprint]).fetchone()
        return int(cell)

    def cell(self, cell: int) -> StoredCell:
        task_id, *infos = self._run(
            "SELECT cells.task, cells.info, tasks.info, models.info FROM cells"
            " JOIN tasks ON tasks.id = task JOIN models ON models.id = model WHERE cells.id = ?",
            [cell],
        ).fetchone()
        row, task, model = map(json.loads, infos)
        return StoredCell(cell, task_id, CellRow(**row), TaskRow(**task), model)

    def add_trial(
        self,
        cell: int,
        position: int,
        call: bytes | None,
        examples: Iterable[Mapping[str, Any]] = (),
        nouns: Sequence[str] = (),
        dropped: int = 0,
    ) -> None:
        rows = [(xxh3_64_intdigest(text.encode()) >> 1, text) for text in map(to_json, examples)]
        self._run_many("INSERT OR IGNORE INTO examples VALUES (?, ?)", rows)
        self._run(
            "INSERT INTO trials VALUES (?1, ?2, ?3, ?4, ?5, ?6, NULL, NULL, NULL) ON CONFLICT DO"
            " UPDATE SET call = ?3, examples = ?4, nouns = ?5, dropped = ?6, error = NULL,"
            " fault = NULL WHERE call IS NOT ?3",
            [cell, position, call, str([row[0] for row in rows]), to_json(nouns), dropped],
        )

    def finish_trial(
        self, cell: int, position: int, output: str | None, error: str | None, fault: Fault | None
    ) -> None:
        """Record what the chain's steps besides the model returned, or why they failed."""
        self._run(
            "UPDATE trials SET output = ?, error = ?, fault = ? WHERE cell = ? AND position = ?",
            [output, _as_utf8(error), fault, cell, position],
        )

    def trials(
        self,
        cell: int,
        positions: range = range(2**62),
        *,
        metric: str = "",
        with_prompts: bool = False,
    ) -> list[Trial]:
        """With the answers and scores that are stored under the name `metric`."""
        rows = self._run(
            f"SELECT trials.position, call, {'prompt' if with_prompts else 'NULL'}, reply,"
            " output, value, cut_off, coalesce(trials.error, calls.error),"
            " coalesce(trials.fault, calls.fault) AS any_fault, input_tokens, output_tokens,"
            " seconds, examples, nouns, dropped, answer, score, statistics"
            " FROM trials LEFT JOIN calls ON key = call"
            " LEFT JOIN scores ON metric = ?2 AND coalesce(any_fault, reply) IS NOT NULL"
            " AND any_fault IS NOT 'service'"
            " AND (scores.cell, scores.position) = (trials.cell, trials.position)"
            " WHERE trials.cell = ?1 AND trials.position BETWEEN ?3 AND ?4 ORDER BY 1",
            [cell, metric, positions[0], positions[-1]],
        )
        return list(map(Trial._make, rows))

    def trial(self, cell: int, position: int, metric: str) -> Trial | None:
        found = self.trials(cell, range(position, position + 1), metric=metric, with_prompts=True)
        return next(iter(found), None)

    def examples(self, trial: Trial) -> list[dict[str, Any]]:
        query = "SELECT fields FROM examples WHERE id = ?"
        return [json.loads(self._run(query, [i]).fetchone()[0]) for i in json.loads(trial.examples)]

    def set_scores(
        self, cell: int, metric: str, rows: Iterable[tuple[int, str | None, float, bytes]]
    ) -> None:
        """Each row is a position, its answer, its score and its statistics."""
        self._run_many(
            "INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?)",
            ((cell, metric, *map(_as_utf8, row)) for row in rows),
        )
        self.commit()

    def reply(self, call: bytes) -> Reply | None:
        """What came of a call; None if it was never made."""
        row = self._run(f"SELECT {_REPLY} FROM calls WHERE key = ?", [call]).fetchone()
        return row and Reply._make(row)

    def add_call(self, call: bytes, model: bytes, prompt: str, reply: Reply) -> None:
        row = [call, model, _as_utf8(prompt), *map(_as_utf8, reply)]
        self._run(
            f"INSERT OR REPLACE INTO calls (key, model, prompt, {_REPLY})"
            f" VALUES ({', '.join('?' * len(row))})",
            row,
        )

    def forget_failures(self, cell: int, positions: range) -> None:
        self._run(
            "DELETE FROM calls WHERE reply IS NULL AND key IN"
            " (SELECT call FROM trials WHERE cell = ? AND position BETWEEN ? AND ?)",
            [cell, positions[0], positions[-1]],
        )
        self.commit()


def _as_utf8(value: object) -> object:
    """Half of a surrogate pair, which JSON can carry, is no UTF-8."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
