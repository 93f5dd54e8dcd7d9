-- The tables that release 1.0.0 creates on PostgreSQL.
CREATE TABLE bayesarms_schema (
    version INTEGER NOT NULL
);
CREATE TABLE bayesarms_bandits (
    name TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    aged_at DOUBLE PRECISION NOT NULL,
    features BIGINT,
    declared TEXT NOT NULL,
    retired TEXT NOT NULL,
    agent BYTEA NOT NULL,
    PRIMARY KEY (name)
);
CREATE TABLE bayesarms_decisions (
    bandit TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    key TEXT COLLATE "C",
    part INTEGER NOT NULL,
    decided_at DOUBLE PRECISION NOT NULL,
    closes_at DOUBLE PRECISION,
    due_at DOUBLE PRECISION,
    learned_at DOUBLE PRECISION,
    tokens TEXT NOT NULL,
    probabilities TEXT NOT NULL,
    default_reward TEXT,
    reward TEXT,
    error TEXT,
    context TEXT,
    PRIMARY KEY (bandit, id)
);
CREATE UNIQUE INDEX bayesarms_by_key ON bayesarms_decisions (bandit, key, part) WHERE key IS NOT NULL;
CREATE INDEX bayesarms_by_due ON bayesarms_decisions (bandit, due_at) WHERE due_at IS NOT NULL;
