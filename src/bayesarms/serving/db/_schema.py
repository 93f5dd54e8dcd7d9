"""Check the version of a database's tables, and create or migrate them."""

from collections.abc import Callable

from bayesarms.serving.db._connection import Connection
from bayesarms.serving.db._database import Database
from bayesarms.serving.db._migrations import migrate

VERSION = 3

MIGRATION_SECONDS = 3600
"""How long a step of a migration may take, once it has its locks."""

_ADVISORY_LOCK = 0x62617965


def prepare(database: Database, check: Callable[[], object]) -> None:
    """Create or migrate the tables in one transaction, which is undone if `check` then raises."""

    def upgrade(db: Connection) -> None:
        if not database.sqlite:  # there, a transaction locks everything
            db.read(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
        if (found := version(db)) == VERSION:
            return
        if found and not database.sqlite:
            db.write("LOCK TABLE bayesarms_bandits, bayesarms_decisions")
            db.timeout = MIGRATION_SECONDS
            for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
                db.write(f"SET LOCAL {limit} = {1000 * MIGRATION_SECONDS}")
        migrate(database, db, found)
        db.write(f"UPDATE bayesarms_schema SET version = {VERSION}")
        if found:
            check()

    if (found := database.run(version)) != VERSION:
        if database.read_only:
            raise ValueError(
                f"{database.label} has schema version {found}, which must first be migrated. Back "
                "it up, and start a worker of this release"
            )
        database.run(upgrade, atomic=True)


def names(db: Connection) -> list[str]:
    """The bandits, under any schema."""
    query = "SELECT name FROM bayesarms_bandits ORDER BY name"
    return [row.name for row in db.read(query)] if version(db) else []


def version(db: Connection) -> int:
    if not db.has_table("bayesarms_schema"):
        return 0
    return check_version(db.read("SELECT version FROM bayesarms_schema")[0].version)


def check_version(found: int) -> int:
    if found > VERSION:
        raise ValueError(
            f"The database has schema version {found}, and this release reads version {VERSION}. "
            "Upgrade bayesarms"
        )
    return found
