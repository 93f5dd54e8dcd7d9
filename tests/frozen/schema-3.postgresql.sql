-- The tables that release 2.0.0 creates on PostgreSQL.
CREATE TABLE bayesarms_schema (version INTEGER NOT NULL);
CREATE TABLE bayesarms_decisions (
    bandit TEXT COLLATE "C" NOT NULL, id TEXT COLLATE "C" NOT NULL, key TEXT COLLATE "C", part INTEGER NOT NULL,
    decided_at DOUBLE PRECISION NOT NULL, closes_at DOUBLE PRECISION, due_at DOUBLE PRECISION,
    learned_at DOUBLE PRECISION, tokens TEXT NOT NULL, probabilities TEXT NOT NULL,
    default_reward TEXT, reward TEXT, error TEXT, context TEXT,
    PRIMARY KEY (bandit, id)
);
CREATE UNIQUE INDEX bayesarms_by_key ON bayesarms_decisions (bandit, key, part)
    WHERE key IS NOT NULL;
CREATE INDEX bayesarms_by_due ON bayesarms_decisions (bandit, due_at) WHERE due_at IS NOT NULL;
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
    name TEXT COLLATE "C" PRIMARY KEY, version BIGINT NOT NULL DEFAULT 0, edited BIGINT NOT NULL DEFAULT 0,
    epoch BIGINT NOT NULL DEFAULT 0, snapshot TEXT COLLATE "C" NOT NULL, saved BIGINT NOT NULL DEFAULT 0,
    size BIGINT NOT NULL, replay_cost BIGINT NOT NULL DEFAULT 0, columns TEXT, features BIGINT,
    clock_offset DOUBLE PRECISION, period DOUBLE PRECISION
);
CREATE TABLE bayesarms_snapshots (
    bandit TEXT COLLATE "C" NOT NULL, snapshot TEXT COLLATE "C" NOT NULL, part INTEGER NOT NULL,
    unpacked INTEGER, content BYTEA NOT NULL,
    PRIMARY KEY (bandit, snapshot, part)
);
CREATE TABLE bayesarms_changes (
    bandit TEXT COLLATE "C" NOT NULL, version BIGINT NOT NULL, decisions INTEGER NOT NULL,
    oldest DOUBLE PRECISION, due_since DOUBLE PRECISION, body TEXT NOT NULL,
    PRIMARY KEY (bandit, version)
);
CREATE TABLE bayesarms_units (
    bandit TEXT COLLATE "C" NOT NULL, unit TEXT COLLATE "C" NOT NULL, id TEXT COLLATE "C" NOT NULL,
    tokens TEXT NOT NULL, probabilities TEXT NOT NULL,
    PRIMARY KEY (bandit, unit)
);
CREATE TABLE bayesarms_events (
    bandit TEXT COLLATE "C" NOT NULL, id TEXT COLLATE "C" NOT NULL, event TEXT COLLATE "C" NOT NULL, slot INTEGER NOT NULL,
    amount DOUBLE PRECISION NOT NULL, added_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (bandit, id, event)
);
CREATE TABLE bayesarms_layouts (
    bandit TEXT COLLATE "C" NOT NULL, digest TEXT COLLATE "C" NOT NULL, used_at DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (bandit, digest)
);
ALTER TABLE bayesarms_decisions RENAME COLUMN available TO stratum;
ALTER TABLE bayesarms_decisions ADD COLUMN accepts_late INTEGER;
ALTER TABLE bayesarms_decisions ADD COLUMN learned_as TEXT;
ALTER TABLE bayesarms_decisions ADD COLUMN excluded INTEGER;
ALTER TABLE bayesarms_decisions ADD COLUMN folded BIGINT DEFAULT 0;
ALTER TABLE bayesarms_decisions ADD COLUMN cost TEXT;
ALTER TABLE bayesarms_decisions ADD COLUMN charged DOUBLE PRECISION;
ALTER TABLE bayesarms_decisions ADD COLUMN reserved DOUBLE PRECISION;
CREATE INDEX bayesarms_by_fold ON bayesarms_decisions (bandit, folded) WHERE folded > 0;
CREATE INDEX bayesarms_by_reward ON bayesarms_decisions (bandit, rewarded_at)
    WHERE rewarded_at IS NOT NULL;
ALTER TABLE bayesarms_units ADD COLUMN moved TEXT;
ALTER TABLE bayesarms_layouts RENAME TO bayesarms_definitions;
ALTER TABLE bayesarms_bandits RENAME COLUMN period TO period_1_1;
ALTER TABLE bayesarms_bandits ADD COLUMN settings TEXT NOT NULL DEFAULT '{}';
ALTER TABLE bayesarms_bandits ADD COLUMN decisions BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN checkpoint TEXT COLLATE "C";
ALTER TABLE bayesarms_bandits ADD COLUMN checkpoint_size BIGINT;
ALTER TABLE bayesarms_bandits ADD COLUMN checkpoint_version BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN folded BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN marked BIGINT NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN pruned_until DOUBLE PRECISION NOT NULL DEFAULT -1;
ALTER TABLE bayesarms_bandits ADD COLUMN paused_until DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE bayesarms_bandits ADD COLUMN relearn_after DOUBLE PRECISION NOT NULL DEFAULT 0;
CREATE TABLE bayesarms_sums (
    bandit TEXT COLLATE "C" NOT NULL, hour BIGINT NOT NULL, digest TEXT COLLATE "C" NOT NULL, stratum BIGINT NOT NULL,
    band INTEGER NOT NULL, arm TEXT NOT NULL, trials DOUBLE PRECISION NOT NULL,
    total DOUBLE PRECISION NOT NULL, squares DOUBLE PRECISION NOT NULL,
    inverse DOUBLE PRECISION NOT NULL, PRIMARY KEY (bandit, hour, digest, stratum, band)
);
CREATE TABLE bayesarms_metrics (
    bandit TEXT COLLATE "C" NOT NULL, id TEXT COLLATE "C" NOT NULL, metric TEXT COLLATE "C" NOT NULL, event TEXT COLLATE "C" NOT NULL,
    amount DOUBLE PRECISION NOT NULL, PRIMARY KEY (bandit, id, metric, event)
);
CREATE TABLE bayesarms_refusals (
    bandit TEXT COLLATE "C" NOT NULL, hour BIGINT NOT NULL, late BIGINT NOT NULL, PRIMARY KEY (bandit, hour)
);
CREATE TABLE bayesarms_budgets (
    bandit TEXT COLLATE "C" PRIMARY KEY, spent DOUBLE PRECISION NOT NULL, reserved DOUBLE PRECISION NOT NULL,
    decisions DOUBLE PRECISION NOT NULL, price DOUBLE PRECISION NOT NULL,
    started_at DOUBLE PRECISION NOT NULL
);
CREATE TABLE bayesarms_history (
    bandit TEXT COLLATE "C" NOT NULL, number BIGINT NOT NULL, time DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL, sentence TEXT NOT NULL, PRIMARY KEY (bandit, number)
);
