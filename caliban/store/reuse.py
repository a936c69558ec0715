"""Rows that are found again by a digest of what identifies them."""

import hashlib
import json
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from sqlalchemy import Connection, Table, select

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(*identity: Any) -> str:
    return hashlib.sha256(_canonical(identity).encode()).hexdigest()[:32]


def insert_missing(
    connection: Connection, table: Table, rows: Sequence[dict[str, Any]]
) -> list[int]:
    """Insert the rows whose digest is new. Returns every row's id, in order."""
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
    connection.execute(insert(table).on_conflict_do_nothing(index_elements=["digest"]), rows)
    digests = [row["digest"] for row in rows]
    stored = select(table.c.digest, table.c.id).where(table.c.digest.in_(digests))
    ids = {row[0]: row[1] for row in connection.execute(stored).all()}
    return [ids[wanted] for wanted in digests]
