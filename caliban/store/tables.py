"""The models' tables, for set-based statements."""

from caliban.store.models import Base

xgroups = Base.metadata.tables["experiment_groups"]
container_specs = Base.metadata.tables["container_specs"]
experiments = Base.metadata.tables["experiments"]
job_specs = Base.metadata.tables["job_specs"]
jobs = Base.metadata.tables["jobs"]
launches = Base.metadata.tables["launches"]
events = Base.metadata.tables["events"]
identity = Base.metadata.tables["identity"]
readings = Base.metadata.tables["readings"]
metric_chunks = Base.metadata.tables["metric_chunks"]
