BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE container_specs (
	id INTEGER NOT NULL, 
	user VARCHAR NOT NULL, 
	spec JSON NOT NULL, 
	created DATETIME NOT NULL, 
	digest VARCHAR, 
	CONSTRAINT pk_container_specs PRIMARY KEY (id), 
	CONSTRAINT uq_container_specs_digest UNIQUE (digest)
);
INSERT INTO "container_specs" VALUES(1,'researcher','{"project": "/home/researcher/project", "module": "job.sh", "command": ["/bin/bash", "job.sh"], "file": "job.sh", "sweep_file": null, "code": "d64f35637ed30a408945656d0dbd9b15484fe1f1c2e540b7b3f136d0511475bd", "work_dir": null, "git": null, "environment": {"python": "3.11.7", "packages": {"numpy": "2.0.0"}}}','2026-12-25 16:00:25.802958','47adf9ad72b5539ee6115019e13d54c2');
CREATE TABLE events (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	status VARCHAR(16) NOT NULL, 
	at DATETIME NOT NULL, 
	CONSTRAINT pk_events PRIMARY KEY (id), 
	CONSTRAINT fk_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "events" VALUES(1,1,'SUBMITTED','2026-12-25 16:00:26.288861');
INSERT INTO "events" VALUES(2,1,'RUNNING','2026-12-25 16:00:26.357540');
INSERT INTO "events" VALUES(3,1,'SUCCEEDED','2026-12-25 16:00:26.373052');
INSERT INTO "events" VALUES(4,2,'SUBMITTED','2026-12-25 16:00:26.382555');
INSERT INTO "events" VALUES(5,2,'RUNNING','2026-12-25 16:00:26.381769');
INSERT INTO "events" VALUES(6,2,'FAILED','2026-12-25 16:00:26.398031');
INSERT INTO "events" VALUES(7,3,'SUBMITTED','2026-12-25 16:00:26.415578');
INSERT INTO "events" VALUES(8,3,'RUNNING','2026-12-25 16:00:26.416665');
INSERT INTO "events" VALUES(9,3,'FAILED','2026-12-25 16:00:26.426346');
CREATE TABLE experiment_groups (
	id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	user VARCHAR NOT NULL, 
	created DATETIME NOT NULL, 
	digest VARCHAR, 
	CONSTRAINT pk_experiment_groups PRIMARY KEY (id), 
	CONSTRAINT uq_experiment_groups_digest UNIQUE (digest)
);
INSERT INTO "experiment_groups" VALUES(1,'first','researcher','2026-12-25 16:00:25.802958','1f7a649efd1a05ddd9d880f86ad124a4');
CREATE TABLE experiments (
	id INTEGER NOT NULL, 
	xgroup_id INTEGER NOT NULL, 
	container_spec_id INTEGER NOT NULL, 
	args JSON NOT NULL, 
	kwargs JSON NOT NULL, 
	argv JSON NOT NULL, 
	spelling JSON NOT NULL, 
	created DATETIME NOT NULL, 
	digest VARCHAR, 
	CONSTRAINT pk_experiments PRIMARY KEY (id), 
	CONSTRAINT uq_experiments_digest UNIQUE (digest), 
	CONSTRAINT fk_experiments_xgroup_id FOREIGN KEY(xgroup_id) REFERENCES experiment_groups (id), 
	CONSTRAINT fk_experiments_container_spec_id FOREIGN KEY(container_spec_id) REFERENCES container_specs (id)
);
INSERT INTO "experiments" VALUES(1,1,1,'[]','{"exit": 0}','["--exit", "0"]','{}','2026-12-25 16:00:25.802958','94e9f13c7db098128b41804677b06809');
INSERT INTO "experiments" VALUES(2,1,1,'[]','{"exit": 3}','["--exit", "3"]','{}','2026-12-25 16:00:25.802958','da35f0564ad4dc05e0c148be28b0b083');
CREATE TABLE identity (
	token VARCHAR NOT NULL, 
	CONSTRAINT pk_identity PRIMARY KEY (token)
);
INSERT INTO "identity" VALUES('80f1971e');
CREATE TABLE job_specs (
	id INTEGER NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	platform VARCHAR NOT NULL, 
	spec JSON NOT NULL, 
	created DATETIME NOT NULL, 
	digest VARCHAR, 
	CONSTRAINT pk_job_specs PRIMARY KEY (id), 
	CONSTRAINT uq_job_specs_digest UNIQUE (digest), 
	CONSTRAINT fk_job_specs_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (id)
);
INSERT INTO "job_specs" VALUES(1,1,'LOCAL','{"command": ["/bin/bash", "job.sh", "--exit", "0"], "first_arg": 2, "runtime": "host", "env": {}, "env_from_shell": [], "gpus": null, "in_place": false, "timeout": null, "grace": 10.0}','2026-12-25 16:00:25.802958','c56729afa02087196e273e8ed4fb878f');
INSERT INTO "job_specs" VALUES(2,2,'LOCAL','{"command": ["/bin/bash", "job.sh", "--exit", "3"], "first_arg": 2, "runtime": "host", "env": {}, "env_from_shell": [], "gpus": null, "in_place": false, "timeout": null, "grace": 10.0}','2026-12-25 16:00:25.802958','933fbd114878010c6bc8146eabc5f3b3');
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	job_spec_id INTEGER NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	xgroup_id INTEGER NOT NULL, 
	launch_id INTEGER, 
	retry_of INTEGER, 
	user VARCHAR NOT NULL, 
	details JSON NOT NULL, 
	status VARCHAR(16) NOT NULL, 
	superseded BOOLEAN NOT NULL, 
	attempt INTEGER NOT NULL, 
	retries_left INTEGER NOT NULL, 
	restarts INTEGER NOT NULL, 
	outputs_of INTEGER, 
	first_id INTEGER, 
	exit_code INTEGER, 
	container VARCHAR, 
	reason VARCHAR, 
	message VARCHAR, 
	url VARCHAR, 
	losing VARCHAR, 
	origin VARCHAR, 
	stop_grace DOUBLE, 
	created DATETIME NOT NULL, 
	claimed DATETIME, 
	started DATETIME, 
	ended DATETIME, 
	checked DATETIME, 
	CONSTRAINT uq_jobs_origin UNIQUE (origin), 
	CONSTRAINT uq_jobs_retry_of UNIQUE (retry_of), 
	CONSTRAINT fk_jobs_job_spec_id FOREIGN KEY(job_spec_id) REFERENCES job_specs (id), 
	CONSTRAINT fk_jobs_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (id), 
	CONSTRAINT fk_jobs_xgroup_id FOREIGN KEY(xgroup_id) REFERENCES experiment_groups (id), 
	CONSTRAINT fk_jobs_launch_id FOREIGN KEY(launch_id) REFERENCES launches (id), 
	CONSTRAINT fk_jobs_retry_of FOREIGN KEY(retry_of) REFERENCES jobs (id)
);
INSERT INTO "jobs" VALUES(1,1,1,1,1,NULL,'researcher','{"ret_code": 0}','SUCCEEDED',0,1,1,0,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2026-12-25 16:00:25.802958','2026-12-25 16:00:26.275948','2026-12-25 16:00:26.357540','2026-12-25 16:00:26.373052','2026-12-25 16:00:26.374899');
INSERT INTO "jobs" VALUES(2,2,2,1,1,NULL,'researcher','{"ret_code": 3}','FAILED',1,1,1,0,NULL,NULL,3,NULL,'exit_code','Exited with code 3.',NULL,NULL,NULL,NULL,'2026-12-25 16:00:25.802958','2026-12-25 16:00:26.377092','2026-12-25 16:00:26.381769','2026-12-25 16:00:26.398031','2026-12-25 16:00:26.399755');
INSERT INTO "jobs" VALUES(3,2,2,1,1,2,'researcher','{"ret_code": 3}','FAILED',0,2,0,0,2,NULL,3,NULL,'exit_code','Exited with code 3.',NULL,NULL,NULL,NULL,'2026-12-25 16:00:26.399994','2026-12-25 16:00:26.408500','2026-12-25 16:00:26.416665','2026-12-25 16:00:26.426346','2026-12-25 16:00:26.428294');
CREATE TABLE launches (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	xgroup_id INTEGER NOT NULL, 
	container_spec_id INTEGER NOT NULL, 
	token VARCHAR NOT NULL, 
	user VARCHAR NOT NULL, 
	host VARCHAR NOT NULL, 
	home VARCHAR NOT NULL, 
	platform VARCHAR NOT NULL, 
	parallel INTEGER, 
	options JSON NOT NULL, 
	planned INTEGER NOT NULL, 
	halted VARCHAR, 
	created DATETIME NOT NULL, 
	CONSTRAINT uq_launches_token UNIQUE (token), 
	CONSTRAINT fk_launches_xgroup_id FOREIGN KEY(xgroup_id) REFERENCES experiment_groups (id), 
	CONSTRAINT fk_launches_container_spec_id FOREIGN KEY(container_spec_id) REFERENCES container_specs (id)
);
INSERT INTO "launches" VALUES(1,1,1,'20261225-22ee71ad','researcher','laptop','/home/researcher/home','LOCAL',1,'{"platform": "local", "parallel": null, "retries": 1, "link": [], "output": [], "work_dir": null, "metric_pattern": [], "minimize": null, "maximize": null, "trials": null, "search": "random", "search_seed": null, "early_stop": null, "default_mode": null, "gcloud": null, "mlflow_config": null, "uv": null, "julia_version": null, "build_time_credentials": null, "env": [], "timeout": null, "grace": 10.0, "gpus": null, "nogpu": false, "gpu_busy_share": 0.25, "in_place": false, "cpus": null, "memory": null, "runtime": "host", "cloud_key": null, "base_image": null, "dockerfile": null, "extras": [], "no_cache": false, "apt_packages": null, "dir": [], "registry": null, "image_id": null, "docker_run_args": null, "mount": [], "distributed": null, "workers": null, "procs_per_worker": null, "parameter_servers": null, "evaluators": null, "success_policy": null, "restart_policy": null, "max_restarts": null}',0,NULL,'2026-12-25 16:00:25.802958');
CREATE TABLE metric_chunks (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	source VARCHAR NOT NULL, 
	restart INTEGER NOT NULL, 
	points BLOB NOT NULL, 
	CONSTRAINT pk_metric_chunks PRIMARY KEY (id), 
	CONSTRAINT fk_metric_chunks_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "metric_chunks" VALUES(1,1,'loss','output','log',0,X'000000000000F03F000000000000E03F');
INSERT INTO "metric_chunks" VALUES(2,2,'loss','output','log',0,X'000000000000F03F000000000000E03F');
INSERT INTO "metric_chunks" VALUES(3,3,'loss','output','log',0,X'000000000000F03F000000000000E03F');
CREATE TABLE readings (
	job_id INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	state JSON NOT NULL, 
	summaries JSON NOT NULL, 
	is_complete BOOLEAN NOT NULL, 
	CONSTRAINT pk_readings PRIMARY KEY (job_id), 
	CONSTRAINT fk_readings_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "readings" VALUES(1,1,'{"regexes": [], "places": {"log": {"offset": 16, "context": "", "epoch": "nan"}}, "series": {"output": {"loss": [1, 0.5, 0.5, 0.5]}}}','{"loss": ["output", 1, 0.5, 0.5, 0.5]}',1);
INSERT INTO "readings" VALUES(2,1,'{"regexes": [], "places": {"log": {"offset": 16, "context": "", "epoch": "nan"}}, "series": {"output": {"loss": [1, 0.5, 0.5, 0.5]}}}','{"loss": ["output", 1, 0.5, 0.5, 0.5]}',1);
INSERT INTO "readings" VALUES(3,1,'{"regexes": [], "places": {"log": {"offset": 16, "context": "", "epoch": "nan"}}, "series": {"output": {"loss": [1, 0.5, 0.5, 0.5]}}}','{"loss": ["output", 1, 0.5, 0.5, 0.5]}',1);
CREATE INDEX ix_experiment_groups_name ON experiment_groups (name);
CREATE INDEX ix_experiments_xgroup_id ON experiments (xgroup_id);
CREATE INDEX ix_experiments_container_spec_id ON experiments (container_spec_id);
CREATE INDEX ix_job_specs_experiment_id ON job_specs (experiment_id);
CREATE INDEX ix_launches_xgroup_id ON launches (xgroup_id);
CREATE INDEX ix_launches_container_spec_id ON launches (container_spec_id);
CREATE INDEX ix_jobs_job_spec_id ON jobs (job_spec_id);
CREATE INDEX ix_jobs_experiment_id ON jobs (experiment_id);
CREATE INDEX ix_jobs_status ON jobs (status);
CREATE INDEX ix_jobs_xgroup_id ON jobs (xgroup_id, superseded, status);
CREATE INDEX ix_jobs_launch_id ON jobs (launch_id, status);
CREATE INDEX ix_events_job_id ON events (job_id);
CREATE INDEX ix_metric_chunks_job_id ON metric_chunks (job_id, name);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('launches',1);
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
COMMIT;
