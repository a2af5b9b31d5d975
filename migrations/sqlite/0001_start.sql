-- Only BIGINT, DOUBLE PRECISION and TEXT, which every driver reads alike. Times are milliseconds since 1970.

CREATE VIEW clock AS SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT) AS ms;

-- Every stored file. A file is written before its row, and deleted after it.
CREATE TABLE blobs (
    owner TEXT NOT NULL, -- the id of a revision, a version or a job
    role TEXT NOT NULL,
    key TEXT NOT NULL,
    size BIGINT NOT NULL,
    checksum BIGINT NOT NULL, -- CRC-32
    PRIMARY KEY (owner, role)
);

-- Files that may exist and have no owner. They are deleted when they are due; 0 means that no one may own them now.
CREATE TABLE loose_files (
    key TEXT NOT NULL PRIMARY KEY,
    due BIGINT NOT NULL
);

CREATE TABLE revisions (
    dataset TEXT NOT NULL,
    revision BIGINT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    options TEXT NOT NULL,
    report TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (dataset, revision)
);

CREATE TABLE networks (
    name TEXT NOT NULL PRIMARY KEY,
    definition TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

-- Outlives its network, so that a version's number never comes to mean another model.
CREATE TABLE version_counters (
    network TEXT NOT NULL PRIMARY KEY,
    last BIGINT NOT NULL,
    -- Rises whenever the network's versions or aliases change, so that other nodes notice.
    changes BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE versions (
    network TEXT NOT NULL REFERENCES networks (name),
    version BIGINT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    description TEXT NOT NULL,
    -- The rest is null for an imported model.
    job TEXT,
    revision_id TEXT,
    settings TEXT,
    metrics TEXT,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (network, version)
);

CREATE TABLE aliases (
    network TEXT NOT NULL,
    alias TEXT NOT NULL,
    version BIGINT NOT NULL,
    threshold DOUBLE PRECISION,
    positive TEXT,
    PRIMARY KEY (network, alias),
    FOREIGN KEY (network, version) REFERENCES versions (network, version)
);

CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    network TEXT NOT NULL,
    revision_id TEXT NOT NULL,
    -- The ids of the revisions and versions that it reads, with spaces between them.
    needs TEXT NOT NULL,
    state TEXT NOT NULL,
    settings TEXT NOT NULL,
    warnings TEXT NOT NULL,
    result TEXT,
    error TEXT,
    epoch BIGINT NOT NULL DEFAULT 0,
    last_event BIGINT NOT NULL DEFAULT 0,
    runs BIGINT NOT NULL,
    idempotency_key TEXT UNIQUE,
    request_checksum BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT
);
CREATE INDEX jobs_by_state ON jobs (state, number);

-- The work that is left. A job's conclusion is its run -1.
CREATE TABLE runs (
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    run BIGINT NOT NULL,
    -- The last epoch that has an event.
    epoch BIGINT NOT NULL DEFAULT 0,
    -- How many events the attempt has stored.
    events BIGINT NOT NULL DEFAULT 0,
    -- Every write of a worker is conditional on its attempt.
    attempt BIGINT NOT NULL DEFAULT 0,
    -- Attempts that began since the last checkpoint, and were not released.
    tries BIGINT NOT NULL DEFAULT 0,
    lease_until BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, run)
);

-- A row holds consecutive events, one on each line: a name, a space, then JSON.
CREATE TABLE events (
    job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    first_id BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    lines TEXT NOT NULL,
    PRIMARY KEY (job, last_id)
);
