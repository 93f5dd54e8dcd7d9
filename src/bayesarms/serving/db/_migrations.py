"""The tables, built as the releases built them. docs/serving-reference.md describes them."""

import json

import sqlalchemy as sa

from bayesarms.serving.db._connection import Connection
from bayesarms.serving.db._database import Database, Queries
from bayesarms.serving.db._decisions import BATCH
from bayesarms.serving.db._rows import LOGGED, Logged
from bayesarms.serving.db._sums import add_sums, sum_changes

_PIECE = 16 * 2**20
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

# Likewise, release 1.1.0 cannot log a decision once `available` is gone.
_SCHEMA_3 = """
ALTER TABLE bayesarms_decisions RENAME COLUMN available TO stratum;
ALTER TABLE bayesarms_decisions ADD COLUMN accepts_late INTEGER;
ALTER TABLE bayesarms_decisions ADD COLUMN learned_as TEXT;
ALTER TABLE bayesarms_decisions ADD COLUMN excluded INTEGER;
ALTER TABLE bayesarms_decisions ADD COLUMN folded BIGINT DEFAULT 0;
ALTER TABLE bayesarms_decisions ADD COLUMN cost TEXT;
ALTER TABLE bayesarms_decisions ADD COLUMN charged DOUBLE PRECISION;
ALTER TABLE bayesarms_decisions ADD COLUMN reserved DOUBLE PRECISION;
UPDATE bayesarms_decisions SET folded = NULL WHERE learned_at IS NULL;
CREATE INDEX bayesarms_by_fold ON bayesarms_decisions (bandit, folded) WHERE folded > 0;
CREATE INDEX bayesarms_by_reward ON bayesarms_decisions (bandit, rewarded_at)
    WHERE rewarded_at IS NOT NULL;
ALTER TABLE bayesarms_units ADD COLUMN moved TEXT;
ALTER TABLE bayesarms_layouts RENAME TO bayesarms_definitions;
ALTER TABLE bayesarms_bandits RENAME COLUMN period TO period_1_1;
ALTER TABLE bayesarms_bandits ADD COLUMN settings TEXT NOT NULL DEFAULT '{{}}';
ALTER TABLE bayesarms_bandits ADD COLUMN decisions BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN checkpoint {name};
ALTER TABLE bayesarms_bandits ADD COLUMN checkpoint_size BIGINT;
ALTER TABLE bayesarms_bandits ADD COLUMN checkpoint_version BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN folded BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN marked BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN pruned_until DOUBLE PRECISION NOT NULL DEFAULT -1;
ALTER TABLE bayesarms_bandits ADD COLUMN paused_until DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN relearn_after DOUBLE PRECISION NOT NULL DEFAULT 0;
UPDATE bayesarms_bandits SET checkpoint = snapshot, checkpoint_size = size,
    checkpoint_version = saved,
    settings = coalesce('{{"period":' || CAST(period_1_1 AS TEXT) || '}}', '{{}}');
CREATE TABLE bayesarms_sums (
    bandit {name} NOT NULL, hour BIGINT NOT NULL, digest {name} NOT NULL, stratum BIGINT NOT NULL,
    band INTEGER NOT NULL, arm TEXT NOT NULL, trials DOUBLE PRECISION NOT NULL,
    total DOUBLE PRECISION NOT NULL, squares DOUBLE PRECISION NOT NULL,
    inverse DOUBLE PRECISION NOT NULL, PRIMARY KEY (bandit, hour, digest, stratum, band)
) {clustered};
CREATE TABLE bayesarms_metrics (
    bandit {name} NOT NULL, id {name} NOT NULL, metric {name} NOT NULL, event {name} NOT NULL,
    amount DOUBLE PRECISION NOT NULL, PRIMARY KEY (bandit, id, metric, event)
) {clustered};
CREATE TABLE bayesarms_refusals (
    bandit {name} NOT NULL, hour BIGINT NOT NULL, late BIGINT NOT NULL, PRIMARY KEY (bandit, hour)
);
CREATE TABLE bayesarms_budgets (
    bandit {name} PRIMARY KEY, spent DOUBLE PRECISION NOT NULL, reserved DOUBLE PRECISION NOT NULL,
    decisions DOUBLE PRECISION NOT NULL, price DOUBLE PRECISION NOT NULL,
    started_at DOUBLE PRECISION NOT NULL
);
CREATE TABLE bayesarms_history (
    bandit {name} NOT NULL, number BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL, sentence TEXT NOT NULL, PRIMARY KEY (bandit, number)
)
"""

# Release 1.1.0 could prune a decision that only the journal held. It comes back marked as pruned,
# so that its evidence reaches the checkpoint.
_NOT_IN_SNAPSHOT = (
    f"INSERT INTO bayesarms_decisions (bandit, part, learned_at, folded, {LOGGED}) "
    f"VALUES (:bandit, 0, :decided_at, 1, :{', :'.join(Logged._fields)}) "
    "ON CONFLICT (bandit, id) DO UPDATE SET folded = NULL"
)


def migrate(database: Database, db: Connection, found: int) -> None:
    """Bring the tables from this version of the schema, or 0 for none, to the latest."""
    if found == 0:
        _run(db, f"{_SCHEMA_1};{_SCHEMA_2}")
    elif found == 1:
        db.write("ALTER TABLE bayesarms_bandits RENAME TO bayesarms_bandits_1")
        _run(db, _SCHEMA_2)
        _move_agents(db)
        db.write("DROP TABLE bayesarms_bandits_1")
    _run(db, _SCHEMA_3)
    for name, version, saved in db.read("SELECT name, version, saved FROM bayesarms_bandits"):
        _index_log(Queries(database, name), version, saved)


def _index_log(bandit: Queries, version: int, saved: int) -> None:
    """Make the sums, and mark which decisions the snapshot lacks, as it becomes the checkpoint."""
    ours, pending, after = "WHERE bandit = :bandit", set[str](), ""
    for number in range(saved + 1, version + 2):
        query = f"SELECT body FROM bayesarms_changes {ours} AND version = :number"
        for (body,) in bandit.read(query, number=number):
            copies = [Logged(*row) for part in json.loads(body).get("learn", ()) for row in part]
            bandit.write_many(_NOT_IN_SNAPSHOT, [copy._asdict() for copy in copies])
            pending = {copy.id for copy in copies if number > version}
    page = f"{ours} AND id > :after AND learned_at IS NOT NULL ORDER BY id LIMIT {BATCH}"
    while rows := bandit.read(f"SELECT {LOGGED} FROM bayesarms_decisions {page}", after=after):
        add_sums(bandit, sum_changes([Logged(*r) for r in rows if r.id not in pending]))
        after = rows[-1].id
    gone = f"FROM bayesarms_decisions {ours} AND folded IS NOT NULL"
    bandit.write(
        f"UPDATE bayesarms_bandits SET marked = (SELECT coalesce(max(folded), 0) {gone}), "
        f"pruned_until = (SELECT coalesce(max(decided_at), -1) {gone}) WHERE name = :bandit"
    )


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
