"""Reuses equal rows. Each has a digest of the values that identify it, under a unique index.

Two launches that record the same experiment at the same time therefore end up sharing one row.
"""

import hashlib
import json
from importlib import import_module
from typing import Any

from sqlalchemy import Connection, Table, select

canonical_json = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), check_circular=False
).encode


def digest(*identity: Any) -> str:
    """A digest of JSON values. The order of an object's keys makes no difference."""
    return digest_of_json(*map(canonical_json, identity))


def digest_of_json(*identity: str | int) -> str:
    """The same digest, for values that `canonical_json` has encoded, and for integers."""
    array = f"[{','.join(map(str, identity))}]"
    return hashlib.sha256(array.encode()).hexdigest()[:32]


def find_or_insert(connection: Connection, table: Table, row: dict[str, Any]) -> int:
    """Insert the row if its digest is new. Returns the id of the row with that digest."""
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
    connection.execute(insert(table).on_conflict_do_nothing(index_elements=["digest"]), row)
    return int(connection.execute(select(table.c.id).filter_by(digest=row["digest"])).scalar_one())
