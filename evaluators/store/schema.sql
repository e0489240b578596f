-- The run folder's store. Its version is PRAGMA user_version. A column named info holds one of
-- the models of rows.py as JSON.

-- One row each time a run is started.
CREATE TABLE runs (id INTEGER PRIMARY KEY, info TEXT NOT NULL);

CREATE TABLE tasks (id BLOB PRIMARY KEY, info TEXT NOT NULL);

CREATE TABLE items (
    task BLOB REFERENCES tasks,
    position INTEGER,
    inputs TEXT NOT NULL,
    target TEXT NOT NULL,
    choices TEXT,
    given_target TEXT,
    PRIMARY KEY (task, position)
);

CREATE TABLE examples (id INTEGER PRIMARY KEY, fields TEXT NOT NULL);

-- A model with the options of a call. Its fingerprint is a digest of all that can change a reply;
-- it is NULL for a model that version 1 stored, until that model is used again.
CREATE TABLE models (id BLOB PRIMARY KEY, info TEXT NOT NULL, fingerprint BLOB);

-- What was paid for. The key is a digest of the model's id and the prompt.
CREATE TABLE calls (
    key BLOB PRIMARY KEY,
    model BLOB NOT NULL REFERENCES models,
    prompt TEXT NOT NULL,
    reply TEXT,
    error TEXT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    fault TEXT,                 -- whose fault the error is
    cut_off INTEGER,            -- whether the token limit ended the reply
    value TEXT,                 -- JSON: an output that is not text
    message TEXT,               -- JSON: the rest of a chat model's message
    seconds REAL                -- how long it took; in a batch, its share
);

-- A named chain, with one seed, on one task.
CREATE TABLE cells (
    id INTEGER PRIMARY KEY,
    fingerprint BLOB UNIQUE NOT NULL,
    task BLOB NOT NULL REFERENCES tasks,
    model BLOB NOT NULL REFERENCES models,
    info TEXT NOT NULL
);

-- One item in one cell. Its call has no row until it has been made.
CREATE TABLE trials (
    cell INTEGER REFERENCES cells,
    position INTEGER,
    call BLOB,
    examples TEXT NOT NULL,     -- a JSON list of ids, in prompt order
    nouns TEXT NOT NULL,        -- a JSON list
    dropped INTEGER NOT NULL,   -- examples left out to fit the model's context
    error TEXT,                 -- why a step before or after the model failed
    fault TEXT,
    output TEXT,                -- JSON: what the user's steps after the model returned
    PRIMARY KEY (cell, position)
) WITHOUT ROWID;

-- What a metric made of a trial's answer. Each metric keeps its own rows.
CREATE TABLE scores (
    cell INTEGER REFERENCES cells,
    metric TEXT,
    position INTEGER,
    answer TEXT,
    score REAL NOT NULL,
    statistics BLOB NOT NULL,   -- the metric's little-endian doubles
    PRIMARY KEY (cell, metric, position)
) WITHOUT ROWID;
