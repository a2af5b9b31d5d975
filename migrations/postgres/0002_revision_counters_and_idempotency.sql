-- Outlives its dataset, so that a revision's number never comes to mean another table.
CREATE TABLE revision_counters (
    dataset TEXT NOT NULL PRIMARY KEY,
    last BIGINT NOT NULL
);

-- A deleted dataset's revisions are known only from the settings of versions and jobs, as NAME@REVISION.
INSERT INTO revision_counters (dataset, last)
SELECT dataset, MAX(revision) FROM (
    SELECT dataset, revision FROM revisions
    UNION ALL
    SELECT split_part(reference, '@', 1), CAST(split_part(reference, '@', 2) AS BIGINT)
    FROM (
        SELECT substring(settings FROM '"dataset":"([^"]*@[0-9]+)"') AS reference FROM versions
        UNION ALL
        SELECT substring(settings FROM '"dataset":"([^"]*@[0-9]+)"') FROM jobs
    ) AS used
    WHERE reference LIKE '%@%'
) AS known
GROUP BY dataset;

ALTER TABLE revisions ADD COLUMN idempotency_key TEXT;
ALTER TABLE revisions ADD COLUMN request_checksum BIGINT;
CREATE UNIQUE INDEX revisions_by_idempotency_key ON revisions (idempotency_key);

ALTER TABLE versions ADD COLUMN idempotency_key TEXT;
ALTER TABLE versions ADD COLUMN request_checksum BIGINT;
CREATE UNIQUE INDEX versions_by_idempotency_key ON versions (idempotency_key);

-- A job's key ends with its network.
UPDATE jobs SET idempotency_key = NULL
WHERE NOT EXISTS (SELECT 1 FROM networks WHERE name = jobs.network AND created_at <= jobs.created_at);
