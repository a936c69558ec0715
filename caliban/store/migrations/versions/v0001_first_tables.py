"""The first tables."""

import os
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _reusable("experiment_groups", _text("name"), _text("user"))
    _reusable("container_specs", _text("user"), _json("spec"))
    _reusable(
        "experiments",
        _link("xgroup_id", "experiments", "experiment_groups"),
        _link("container_spec_id", "experiments", "container_specs"),
        *map(_json, ("args", "kwargs", "argv", "spelling")),
    )
    _reusable(
        "job_specs",
        _link("experiment_id", "job_specs", "experiments"),
        _text("platform"),
        _json("spec"),
    )
    _table(
        "launches",
        _link("xgroup_id", "launches", "experiment_groups"),
        _link("container_spec_id", "launches", "container_specs"),
        *map(_text, ("token", "user", "host", "home", "platform")),
        sa.Column("parallel", sa.Integer),
        _json("options"),
        sa.Column("planned", sa.Integer, nullable=False),
        sa.Column("halted", sa.String),
        sa.Column("created", sa.DateTime, nullable=False),
        sa.UniqueConstraint("token", name="uq_launches_token"),
        sqlite_autoincrement=True,
    )
    _table(
        "jobs",
        _link("job_spec_id", "jobs", "job_specs"),
        _link("experiment_id", "jobs", "experiments"),
        _link("xgroup_id", "jobs", "experiment_groups"),
        _link("launch_id", "jobs", "launches", nullable=True),
        _link("retry_of", "jobs", "jobs", nullable=True),
        _text("user"),
        _json("details"),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("superseded", sa.Boolean, nullable=False),
        *(
            sa.Column(n, sa.Integer, nullable=False)
            for n in ("attempt", "retries_left", "restarts")
        ),
        *(sa.Column(name, sa.Integer) for name in ("outputs_of", "first_id", "exit_code")),
        *(
            sa.Column(name, sa.String)
            for name in ("container", "reason", "message", "url", "losing", "origin")
        ),
        sa.Column("stop_grace", sa.Double),
        sa.Column("created", sa.DateTime, nullable=False),
        *(sa.Column(name, sa.DateTime) for name in ("claimed", "started", "ended", "checked")),
        sa.UniqueConstraint("origin", name="uq_jobs_origin"),
        sa.UniqueConstraint("retry_of", name="uq_jobs_retry_of"),
        sqlite_autoincrement=True,
    )
    _table(
        "events",
        _link("job_id", "events", "jobs"),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "readings",
        _link("job_id", "readings", "jobs"),
        sa.Column("version", sa.Integer, nullable=False),
        *map(_json, ("state", "summaries")),
        sa.Column("is_complete", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_readings"),
    )
    _table(
        "metric_chunks",
        _link("job_id", "metric_chunks", "jobs"),
        *map(_text, ("name", "kind", "source")),
        sa.Column("restart", sa.Integer, nullable=False),
        sa.Column("points", sa.LargeBinary, nullable=False),
    )
    identity = op.create_table(
        "identity", _text("token"), sa.PrimaryKeyConstraint("token", name="pk_identity")
    )
    op.bulk_insert(identity, [{"token": os.urandom(4).hex()}])

    for table, *columns in (
        ("experiment_groups", "name"),
        ("experiments", "xgroup_id"),
        ("experiments", "container_spec_id"),
        ("job_specs", "experiment_id"),
        ("launches", "xgroup_id"),
        ("launches", "container_spec_id"),
        ("jobs", "job_spec_id"),
        ("jobs", "experiment_id"),
        ("jobs", "status"),
        ("jobs", "xgroup_id", "superseded", "status"),
        ("jobs", "launch_id", "status"),
        ("events", "job_id"),
        ("metric_chunks", "job_id", "name"),
    ):
        op.create_index(f"ix_{table}_{columns[0]}", table, columns)


def _table(name: str, *parts: Any, **options: Any) -> None:
    key = sa.PrimaryKeyConstraint("id", name=f"pk_{name}")
    op.create_table(name, sa.Column("id", sa.Integer, nullable=False), *parts, key, **options)


def _reusable(name: str, *columns: Any) -> None:
    _table(
        name,
        *columns,
        sa.Column("created", sa.DateTime, nullable=False),
        sa.Column("digest", sa.String),
        sa.UniqueConstraint("digest", name=f"uq_{name}_digest"),
    )


def _link(name: str, table: str, target: str, nullable: bool = False) -> sa.Column[int]:
    key = sa.ForeignKey(f"{target}.id", name=f"fk_{table}_{name}")
    return sa.Column(name, sa.Integer, key, nullable=nullable)


def _text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.String, nullable=False)


def _json(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.JSON, nullable=False)
