"""The tables, and the migration to them. docs/serving-reference.md describes every column."""

import json

import sqlalchemy as sa

from bayesarms.serving.db._connection import Connection
from bayesarms.serving.db._database import Database

VERSION = 3

MIGRATION_SECONDS = 3600
"""How long a statement of a migration may work, once it has its locks."""

_PIECE = 16 * 2**20
_ADVISORY_LOCK = 0x62617965
_NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")  # sorts by bytes

_SCHEMA_1 = """
CREATE TABLE bayesarms_schema (version INTEGER NOT NULL);
CREATE TABLE bayesarms_decisions (
    bandit {name} NOT NULL, id {name} NOT NULL, key {name}, part INTEGER NOT NULL,
    decided_at DOUBLE PRECISION NOT NULL, closes_at DOUBLE PRECISION, due_at DOUBLE PRECISION,
    learned_at DOUBLE PRECISION, tokens TEXT NOT NULL, probabilities TEXT NOT NULL,
    default_reward TEXT, reward TEXT, error TEXT, context TEXT,
    PRIMARY KEY (bandit, id)
) {clustered};
CREATE UNIQUE INDEX bayesarms_by_key ON bayesarms_decisions (bandit, key, part)
    WHERE key IS NOT NULL;
CREATE INDEX bayesarms_by_due ON bayesarms_decisions (bandit, due_at) WHERE due_at IS NOT NULL;
INSERT INTO bayesarms_schema VALUES (1)
"""
"""What schema 2 keeps of schema 1. A new database is built as an old one is migrated."""

# Every write of release 1.0.0 names `due_at` or `agent`, so its workers fail once those are gone.
_SCHEMA_2 = """
ALTER TABLE bayesarms_decisions RENAME COLUMN due_at TO learn_at;
ALTER TABLE bayesarms_decisions ADD COLUMN rewarded_at DOUBLE PRECISION;
ALTER TABLE bayesarms_decisions ADD COLUMN reached INTEGER;
ALTER TABLE bayesarms_decisions ADD COLUMN seen INTEGER;
ALTER TABLE bayesarms_decisions ADD COLUMN candidates TEXT;
ALTER TABLE bayesarms_decisions ADD COLUMN offsets TEXT;
ALTER TABLE bayesarms_decisions ADD COLUMN offered TEXT;
ALTER TABLE bayesarms_decisions ADD COLUMN available BIGINT;
CREATE INDEX bayesarms_by_error ON bayesarms_decisions (bandit, error) WHERE error IS NOT NULL;
CREATE TABLE bayesarms_bandits (
    name {name} PRIMARY KEY, version BIGINT NOT NULL DEFAULT 0, edited BIGINT NOT NULL DEFAULT 0,
    epoch BIGINT NOT NULL DEFAULT 0, snapshot {name} NOT NULL, saved BIGINT NOT NULL DEFAULT 0,
    size BIGINT NOT NULL, replay_cost BIGINT NOT NULL DEFAULT 0, columns TEXT, features BIGINT,
    clock_offset DOUBLE PRECISION, period DOUBLE PRECISION
);
CREATE TABLE bayesarms_snapshots (
    bandit {name} NOT NULL, snapshot {name} NOT NULL, part INTEGER NOT NULL,
    unpacked INTEGER, content {bytes} NOT NULL,
    PRIMARY KEY (bandit, snapshot, part)
);
CREATE TABLE bayesarms_changes (
    bandit {name} NOT NULL, version BIGINT NOT NULL, decisions INTEGER NOT NULL,
    oldest DOUBLE PRECISION, due_since DOUBLE PRECISION, body TEXT NOT NULL,
    PRIMARY KEY (bandit, version)
);
CREATE TABLE bayesarms_units (
    bandit {name} NOT NULL, unit {name} NOT NULL, id {name} NOT NULL,
    tokens TEXT NOT NULL, probabilities TEXT NOT NULL,
    PRIMARY KEY (bandit, unit)
) {clustered};
CREATE TABLE bayesarms_events (
    bandit {name} NOT NULL, id {name} NOT NULL, event {name} NOT NULL, slot INTEGER NOT NULL,
    amount DOUBLE PRECISION NOT NULL, added_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (bandit, id, event)
) {clustered};
CREATE TABLE bayesarms_layouts (
    bandit {name} NOT NULL, digest {name} NOT NULL, used_at DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (bandit, digest)
)
"""


def prepare(database: Database) -> None:
    """Create or migrate the tables, in one transaction, unless they are up to date."""
    if database.run(_version) != VERSION:
        database.run(_upgrade, atomic=True)


def check_version(found: int) -> int:
    if found > VERSION:
        raise ValueError(
            f"The database has schema version {found}, and this release reads version {VERSION}. "
            "Upgrade bayesarms"
        )
    return found


def _version(db: Connection) -> int:
    if not db.has_table("bayesarms_schema"):
        return 0
    return check_version(db.read("SELECT version FROM bayesarms_schema")[0].version)


def _upgrade(db: Connection) -> None:
    postgresql = db.dialect.name == "postgresql"  # on SQLite, a transaction locks everything
    if postgresql:
        db.read(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
    if (found := _version(db)) == 0:
        _run(db, f"{_SCHEMA_1};{_SCHEMA_2}")
    elif found == 1:
        if postgresql:
            db.write("LOCK TABLE bayesarms_bandits, bayesarms_decisions")
            db.timeout = MIGRATION_SECONDS
            db.write(f"SET LOCAL statement_timeout = {1000 * MIGRATION_SECONDS}")
        db.write("ALTER TABLE bayesarms_bandits RENAME TO bayesarms_bandits_1")
        _run(db, _SCHEMA_2)
        _move_agents(db)
        db.write("DROP TABLE bayesarms_bandits_1")
    # Schema 3 has the tables of schema 2, and contexts in a form that release 1.1 cannot read.
    db.write(f"UPDATE bayesarms_schema SET version = {VERSION}")


def _move_agents(db: Connection) -> None:
    """Each agent becomes a first snapshot. It is cut up in SQL, as it may be too large to fetch."""
    for bandit in db.read(
        "SELECT name, aged_at, features, declared, retired, length(agent) AS size "
        "FROM bayesarms_bandits_1"
    ):
        header = {key: json.loads(getattr(bandit, key)) for key in ("declared", "retired")}
        db.write(
            "INSERT INTO bayesarms_snapshots VALUES (:name, '0', 0, NULL, :header)",
            name=bandit.name,
            header=json.dumps(header | {"aged_at": bandit.aged_at}).encode(),
        )
        for part, start in enumerate(range(1, bandit.size + 1, _PIECE), 1):
            db.write(
                f"INSERT INTO bayesarms_snapshots SELECT name, '0', {part}, NULL, "
                f"substr(agent, {start}, {_PIECE}) FROM bayesarms_bandits_1 WHERE name = :name",
                name=bandit.name,
            )
        db.write(
            "INSERT INTO bayesarms_bandits (name, snapshot, size, features) "
            "VALUES (:name, '0', :size, :features)",
            **bandit._asdict(),
        )


def _run(db: Connection, script: str) -> None:
    dialect = db.dialect
    name, binary = _NAME.compile(dialect), sa.LargeBinary().compile(dialect)
    clustered = "WITHOUT ROWID" if dialect.name == "sqlite" else ""
    for statement in script.format(name=name, bytes=binary, clustered=clustered).split(";"):
        db.write(statement.strip())
