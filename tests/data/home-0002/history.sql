BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE code_collections (
	store VARCHAR NOT NULL, 
	number INTEGER NOT NULL, 
	until DATETIME, 
	CONSTRAINT pk_code_collections PRIMARY KEY (store)
);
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
CREATE TABLE id_blocks (
	launch_id INTEGER NOT NULL, 
	first INTEGER NOT NULL, 
	stride INTEGER NOT NULL, 
	attempts INTEGER NOT NULL, 
	next_trial INTEGER NOT NULL, 
	CONSTRAINT pk_id_blocks PRIMARY KEY (launch_id), 
	CONSTRAINT fk_id_blocks_launch_id FOREIGN KEY(launch_id) REFERENCES launches (id) ON DELETE CASCADE
);
CREATE TABLE identity (
	token VARCHAR NOT NULL, 
	CONSTRAINT pk_identity PRIMARY KEY (token)
);
INSERT INTO "identity" VALUES('80f1971e');
CREATE TABLE job_inputs (
	job_id INTEGER NOT NULL, 
	parent_id INTEGER, 
	like_id INTEGER, 
	inputs JSON NOT NULL, 
	CONSTRAINT pk_job_inputs PRIMARY KEY (job_id), 
	CONSTRAINT fk_job_inputs_job_id FOREIGN KEY(job_id) REFERENCES jobs (id), 
	CONSTRAINT fk_job_inputs_parent_id FOREIGN KEY(parent_id) REFERENCES jobs (id), 
	CONSTRAINT fk_job_inputs_like_id FOREIGN KEY(like_id) REFERENCES jobs (id)
);
CREATE TABLE job_notes (
	job_id INTEGER NOT NULL, 
	text VARCHAR NOT NULL, 
	CONSTRAINT pk_job_notes PRIMARY KEY (job_id), 
	CONSTRAINT fk_job_notes_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "job_notes" VALUES(1,'The baseline.');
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
CREATE TABLE job_tags (
	job_id INTEGER NOT NULL, 
	name VARCHAR NOT NULL, 
	CONSTRAINT pk_job_tags PRIMARY KEY (job_id, name), 
	CONSTRAINT fk_job_tags_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "job_tags" VALUES(1,'paper');
CREATE TABLE job_uploads (
	job_id INTEGER NOT NULL, 
	loss VARCHAR, 
	CONSTRAINT pk_job_uploads PRIMARY KEY (job_id), 
	CONSTRAINT fk_job_uploads_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
CREATE TABLE job_usage (
	job_id INTEGER NOT NULL, 
	cpu_time DOUBLE, 
	peak_memory BIGINT, 
	gpu_memory BIGINT, 
	CONSTRAINT pk_job_usage PRIMARY KEY (job_id), 
	CONSTRAINT fk_job_usage_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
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
CREATE TABLE launch_hosts (
	launch_id INTEGER NOT NULL, 
	destination VARCHAR NOT NULL, 
	history VARCHAR NOT NULL, 
	sweep VARCHAR, 
	search_stop_grace DOUBLE, 
	is_forgotten BOOLEAN NOT NULL, 
	CONSTRAINT pk_launch_hosts PRIMARY KEY (launch_id), 
	CONSTRAINT fk_launch_hosts_launch_id FOREIGN KEY(launch_id) REFERENCES launches (id) ON DELETE CASCADE
);
CREATE TABLE launch_queues (
	launch_id INTEGER NOT NULL, 
	queue INTEGER NOT NULL, 
	state VARCHAR NOT NULL, 
	CONSTRAINT pk_launch_queues PRIMARY KEY (launch_id), 
	CONSTRAINT fk_launch_queues_launch_id FOREIGN KEY(launch_id) REFERENCES launches (id) ON DELETE CASCADE
);
CREATE TABLE launch_uploads (
	launch_id INTEGER NOT NULL, 
	store VARCHAR NOT NULL, 
	code VARCHAR NOT NULL, 
	has_code BOOLEAN NOT NULL, 
	is_done BOOLEAN NOT NULL, 
	problem VARCHAR, 
	CONSTRAINT pk_launch_uploads PRIMARY KEY (launch_id), 
	CONSTRAINT fk_launch_uploads_launch_id FOREIGN KEY(launch_id) REFERENCES launches (id) ON DELETE CASCADE
);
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
CREATE TABLE leftovers (
	id INTEGER NOT NULL, 
	user VARCHAR NOT NULL, 
	launch_token VARCHAR NOT NULL, 
	number INTEGER NOT NULL, 
	keeps_outputs BOOLEAN NOT NULL, 
	store VARCHAR, 
	host VARCHAR, 
	work_dir VARCHAR, 
	host_history VARCHAR, 
	CONSTRAINT pk_leftovers PRIMARY KEY (id)
);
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
CREATE TABLE metric_points (
	id INTEGER NOT NULL, 
	job_id INTEGER NOT NULL, 
	segment INTEGER NOT NULL, 
	stop INTEGER NOT NULL, 
	source VARCHAR NOT NULL, 
	restart INTEGER NOT NULL, 
	points BLOB NOT NULL, 
	CONSTRAINT pk_metric_points PRIMARY KEY (id), 
	CONSTRAINT fk_metric_points_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "metric_points" VALUES(1,1,1,1,'output',0,X'03000000000000E03F000000000000F03F');
INSERT INTO "metric_points" VALUES(2,2,1,1,'output',0,X'03000000000000E03F000000000000F03F');
INSERT INTO "metric_points" VALUES(3,3,1,1,'output',0,X'03000000000000E03F000000000000F03F');
INSERT INTO "metric_points" VALUES(4,3,2,1,'output',0,X'03000000000000E03F000000000000F03F');
CREATE TABLE metric_readings (
	job_id INTEGER NOT NULL, 
	revision INTEGER NOT NULL, 
	reader_version INTEGER NOT NULL, 
	is_complete BOOLEAN NOT NULL, 
	summaries JSON NOT NULL, 
	notices JSON, 
	links JSON, 
	state BLOB NOT NULL, 
	CONSTRAINT pk_metric_readings PRIMARY KEY (job_id), 
	CONSTRAINT fk_metric_readings_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "metric_readings" VALUES(1,1,1,1,'{"loss": ["output", 1, 0.5, 0.5, 0.5, 1.0, null, 1.0, 1.0, "step", true, [], [], [[["step", 0, 0], [[1, 1, 0.0]]]]]}',NULL,NULL,X'78019D52CB6AEB400CFD1533EB509245BB28F417FA03210C832DDBBA9DCC188D266931FEF72BC976085CB88B2E8C3547AF7324CDAE0033A6A1B8F766765360064AFA385F0E8DEB31C2E38143CA04DDEEBB87C4DB6B91D0922BB5163CBB5C79AAFC7EB49A295C418C0D7412FA8549AB3C217D8E1D9062EA1F43F10C310A2DBF65F72116101741E8FC1D7994D8F3E9602C37DFF1D098A5BCDB4A256B3DE1D2F72251CCD39B38AE70CDF4638E8EC27D136E5AA926C19D5B544D2F1EA0893069AAF93908A3751AB34C8D36DBC55C8AB27EFE0AC3F4782B21B86107A9D5419C9D6A2A4D485D730BB18A89A961F866CDD0CC8F53A3453F8E2FAF3B24FF87B802C31512DB5E7406225C27213F4910FB45ACCFF0296D7F8F5D94748F54D833DAFEA4A24031DF4130D32723D5566EC461FC07D488E249F040EC21B4A38729B7BAB77D97587C958B92C5DB193DC1830C4593FBBA5E98B916A534551A606F9F6A8CCA09D3D7E348658B6ACF8B3808FE40CB98D7BD0A9032E37AA3B6D12994029DCF373BBD79B1CDC720FA50EF53866AA708A933824C753D41D3A45D547DA0A1EEEB981D7CA31E8C3B3A25F0DF7EE7CBF217C48C10BF');
INSERT INTO "metric_readings" VALUES(2,1,1,1,'{"loss": ["output", 1, 0.5, 0.5, 0.5, 1.0, null, 1.0, 1.0, "step", true, [], [], [[["step", 0, 0], [[1, 1, 0.0]]]]]}',NULL,NULL,X'78019D52DB8AE3300CFD95E0E732B42CB30F03F30BF303A518932889665C3BC8723B4BC8BF8FA424A5B0B00FFB10221FDDCE9134BB02CC9886E2DE9AD94D811928E9E37C3934AEC7088F070E291374BBEF1E126FAF45424BAED45AF0EC72E5A9F2DBD16AA670053136D049E81726ADF284F43976408AA97F0CC533C428B4FC96DD8758405C04A1F377E45162CFA783B1DC7CC7436396F26E2B95ACF5844BDF8B44314FBFC571856BA63FE6E828DC37E1A6956A12DCB945D5F4E2019A0893A69A9F83305AA731CBD468B35DCCA528EBE7AF304C8FB712821B76905A1DC4D9A9A6D284D435B710AB98981A866FD60CCD7C3F355AF4FDF8F2BA43F27F882B305C21B1ED456720C27512F29304B15FC4FA081FD2F6FFB18B92EE910A7B46DB9F541428E63B0866FA64A4DACA8D388C7F811A513C091E883D8476F430E556F7B6EF128BAF7251B2783BA3277890A168725FD70B33D7A294A64A03ECED538D513961FA7A1CA96C51ED791107C127B48C79DDAB002933AE376A1B9D4229D0F97CB3D39B17DB7C0CA20FF53E65A8768A903A23C854D713344DDA45D5071AEABE8ED9C137EAC1B85F4E09FCB3DFF9B2FC00C4FE10C2');
INSERT INTO "metric_readings" VALUES(3,1,1,1,'{"loss": ["output", 1, 0.5, 0.5, 0.5, 1.0, null, 1.0, 1.0, "step", true, [], [], [[["step", 0, 0], [[2, 1, 0.0]]]]]}',NULL,NULL,X'7801ED54DD6AEB300C7E95E0EB32DA8D732E067B85BD4029C1244AE2CDB5832DB71B21EF7E3E2949291CD8C5D8E52E42E44F96AC9F4F9A4C266617FA6C9EABC98C96995290C3F1B4AB4CE73CDD0EAE0F3151BBE9AE36F07A9A7135C7921ABD3C9958782CFCBC579FC19E09C20A1A5C7D7741BCDC215DF42D25C1443FD85C33798FB0EAD5BAB33E1354896C5B5F1D0FB87B3CEC34CA55B7DF552A49DC4D49398A3FC4D2754811E2E12F14673AC7F4A98A36D9EB9AB8E69A4A006ECC2CD974D0501A930B62AA7AB68868A9C684AAA555363EE62C51DF7F9969BC9D2520BAB896422385381AC9295736B4D5C5FA02D1858AE983C5422C5F0E95387DD93FFCD920FC6FC965EACF1458FB223540E25209FC6000F901D2AB7DC5B3DFC74E1274E752E69A9DF60F1E01F97825609A1F4A2A4F99C1F5C37FA0DCC875026E13D7649BA1A63136D2B7AD972ED7058C42E3954677708FA28871571686A96A9690C6927ADA9E0FC57B89C985F71B49D14591A7198A446FD4B08B4B5F0184C86EE1A87674B439535BC78B526FD2C6AFD43D880F6D14843BA2FE52F7E7A8FBF84BDD9FA3AEF0DD5B8CA693D58AD2EA16A5D0EA6C712ACBF6D4719401C1C63036F565DB2493A10F27BBCE3C19F1F5E5A81C4FF33F4BC2E387');
CREATE TABLE readings (
	job_id INTEGER NOT NULL, 
	version INTEGER NOT NULL, 
	state JSON NOT NULL, 
	summaries JSON NOT NULL, 
	is_complete BOOLEAN NOT NULL, 
	CONSTRAINT pk_readings PRIMARY KEY (job_id), 
	CONSTRAINT fk_readings_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
CREATE TABLE released_jobs (
	number INTEGER NOT NULL, 
	moves INTEGER NOT NULL, 
	CONSTRAINT pk_released_jobs PRIMARY KEY (number)
);
CREATE TABLE saved_rankings (
	xgroup_id INTEGER NOT NULL, 
	options JSON NOT NULL, 
	CONSTRAINT pk_saved_rankings PRIMARY KEY (xgroup_id), 
	CONSTRAINT fk_saved_rankings_xgroup_id FOREIGN KEY(xgroup_id) REFERENCES experiment_groups (id) ON DELETE CASCADE
);
INSERT INTO "saved_rankings" VALUES(1,'{"minimize": "loss", "maximize": null, "best": false, "at_best": null, "last": null, "mean_over": []}');
CREATE TABLE xgroup_notes (
	xgroup_id INTEGER NOT NULL, 
	text VARCHAR NOT NULL, 
	CONSTRAINT pk_xgroup_notes PRIMARY KEY (xgroup_id), 
	CONSTRAINT fk_xgroup_notes_xgroup_id FOREIGN KEY(xgroup_id) REFERENCES experiment_groups (id) ON DELETE CASCADE
);
INSERT INTO "xgroup_notes" VALUES(1,'A first try.');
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
CREATE INDEX ix_metric_points_job_id ON metric_points (job_id, segment, stop);
CREATE INDEX ix_job_tags_name ON job_tags (name);
CREATE INDEX ix_job_inputs_parent_id ON job_inputs (parent_id);
CREATE INDEX ix_job_inputs_like_id ON job_inputs (like_id);
CREATE INDEX ix_launch_queues_queue ON launch_queues (queue);
CREATE INDEX ix_launch_uploads_code ON launch_uploads (code);
CREATE INDEX ix_launch_uploads_is_done ON launch_uploads (is_done);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('launches',1);
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
COMMIT;
