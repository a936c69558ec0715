"""Tables for metrics as series, rankings, labels, usage, lineage, queues, hosts and uploads.

The tables of version 0001 stay as they are. A supervisor of that version may still be writing to
them, and their rows are converted job by job, when someone looks.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_metric_tables()
    _create_label_tables()
    _create_follow_up_tables()
    _create_host_tables()
    _create_team_tables()


def _create_metric_tables() -> None:
    op.create_table(
        "metric_readings",
        _job_id("metric_readings"),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("reader_version", sa.Integer, nullable=False),
        sa.Column("is_complete", sa.Boolean, nullable=False),
        sa.Column("summaries", sa.JSON, nullable=False),
        sa.Column("notices", sa.JSON),
        sa.Column("links", sa.JSON),
        sa.Column("state", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_metric_readings"),
    )
    op.create_table(
        "metric_points",
        sa.Column("id", sa.Integer, nullable=False),
        _job_id("metric_points"),
        sa.Column("segment", sa.Integer, nullable=False),
        sa.Column("stop", sa.Integer, nullable=False),
        sa.Column("source", sa.String, nullable=False),
        sa.Column("restart", sa.Integer, nullable=False),
        sa.Column("points", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_metric_points"),
    )
    op.create_index("ix_metric_points_job_id", "metric_points", ["job_id", "segment", "stop"])
    op.create_table(
        "saved_rankings",
        _xgroup_id("saved_rankings"),
        sa.Column("options", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("xgroup_id", name="pk_saved_rankings"),
    )


def _create_label_tables() -> None:
    op.create_table(
        "job_tags",
        _job_id("job_tags"),
        sa.Column("name", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "name", name="pk_job_tags"),
    )
    op.create_index("ix_job_tags_name", "job_tags", ["name"])
    op.create_table(
        "job_notes",
        _job_id("job_notes"),
        sa.Column("text", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_job_notes"),
    )
    op.create_table(
        "xgroup_notes",
        _xgroup_id("xgroup_notes"),
        sa.Column("text", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("xgroup_id", name="pk_xgroup_notes"),
    )


def _create_follow_up_tables() -> None:
    op.create_table(
        "job_usage",
        _job_id("job_usage"),
        sa.Column("cpu_time", sa.Double),
        sa.Column("peak_memory", sa.BigInteger),
        sa.Column("gpu_memory", sa.BigInteger),
        sa.PrimaryKeyConstraint("job_id", name="pk_job_usage"),
    )
    op.create_table(
        "job_inputs",
        _job_id("job_inputs"),
        _job_id("job_inputs", "parent_id", nullable=True),
        _job_id("job_inputs", "like_id", nullable=True),
        sa.Column("inputs", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_job_inputs"),
    )
    op.create_index("ix_job_inputs_parent_id", "job_inputs", ["parent_id"])
    op.create_index("ix_job_inputs_like_id", "job_inputs", ["like_id"])
    launch_key = sa.ForeignKey("launches.id", name="fk_launch_queues_launch_id", ondelete="CASCADE")
    op.create_table(
        "launch_queues",
        sa.Column("launch_id", sa.Integer, launch_key, nullable=False),
        sa.Column("queue", sa.Integer, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("launch_id", name="pk_launch_queues"),
    )
    op.create_index("ix_launch_queues_queue", "launch_queues", ["queue"])


def _create_host_tables() -> None:
    op.create_table(
        "launch_hosts",
        _launch_id("launch_hosts"),
        sa.Column("destination", sa.String, nullable=False),
        sa.Column("history", sa.String, nullable=False),
        sa.Column("sweep", sa.String),
        sa.Column("search_stop_grace", sa.Double),
        sa.Column("is_forgotten", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("launch_id", name="pk_launch_hosts"),
    )
    op.create_table(
        "id_blocks",
        _launch_id("id_blocks"),
        sa.Column("first", sa.Integer, nullable=False),
        sa.Column("stride", sa.Integer, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("next_trial", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("launch_id", name="pk_id_blocks"),
    )
    op.create_table(
        "released_jobs",
        sa.Column("number", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("moves", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_released_jobs"),
    )


def _create_team_tables() -> None:
    op.create_table(
        "launch_uploads",
        _launch_id("launch_uploads"),
        sa.Column("store", sa.String, nullable=False),
        sa.Column("code", sa.String, nullable=False),
        sa.Column("has_code", sa.Boolean, nullable=False),
        sa.Column("is_done", sa.Boolean, nullable=False),
        sa.Column("problem", sa.String),
        sa.PrimaryKeyConstraint("launch_id", name="pk_launch_uploads"),
    )
    op.create_index("ix_launch_uploads_code", "launch_uploads", ["code"])
    op.create_index("ix_launch_uploads_is_done", "launch_uploads", ["is_done"])
    job_key = sa.ForeignKey("jobs.id", name="fk_job_uploads_job_id", ondelete="CASCADE")
    op.create_table(
        "job_uploads",
        sa.Column("job_id", sa.Integer, job_key, nullable=False),
        sa.Column("loss", sa.String),
        sa.PrimaryKeyConstraint("job_id", name="pk_job_uploads"),
    )
    op.create_table(
        "code_collections",
        sa.Column("store", sa.String, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("until", sa.DateTime),
        sa.PrimaryKeyConstraint("store", name="pk_code_collections"),
    )
    op.create_table(
        "leftovers",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("launch_token", sa.String, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("keeps_outputs", sa.Boolean, nullable=False),
        sa.Column("store", sa.String),
        sa.Column("host", sa.String),
        sa.Column("work_dir", sa.String),
        sa.Column("host_history", sa.String),
        sa.PrimaryKeyConstraint("id", name="pk_leftovers"),
    )


def _launch_id(table: str) -> sa.Column[int]:
    key = sa.ForeignKey("launches.id", name=f"fk_{table}_launch_id", ondelete="CASCADE")
    return sa.Column("launch_id", sa.Integer, key, nullable=False)


def _job_id(table: str, name: str = "job_id", nullable: bool = False) -> sa.Column[int]:
    key = sa.ForeignKey("jobs.id", name=f"fk_{table}_{name}")
    return sa.Column(name, sa.Integer, key, nullable=nullable)


def _xgroup_id(table: str) -> sa.Column[int]:
    key = sa.ForeignKey("experiment_groups.id", name=f"fk_{table}_xgroup_id", ondelete="CASCADE")
    return sa.Column("xgroup_id", sa.Integer, key, nullable=False)
