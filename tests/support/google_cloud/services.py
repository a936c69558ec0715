"""The state and the behaviour of the fake Google Cloud's services.

Each handler takes a request's path, query and body, and returns the reply.
"""

import json
import operator
import os
import re
import threading
from contextlib import suppress

from caliban.runtime import times
from tests.support.google_cloud.runner import Run, now

PROJECT = "lab-project"
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "=": operator.eq}
_VERTEX = "aiplatform.projects.locations.customJobs"
_CAIP = "ml.projects.jobs"
_GKE = "container.projects.locations"
_ARTIFACTS = "artifactregistry.projects.locations"


class Refusal(Exception):
    """Raise this to answer with an HTTP error."""

    def __init__(self, status, message, retry_after=None):
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Services:
    def __init__(self, folder):
        self.lock = threading.RLock()
        self.buckets = folder / "gcs"
        self.buckets.mkdir(parents=True)
        self.gpu_driver = folder / "nvidia"
        (self.gpu_driver / "bin").mkdir(parents=True)
        (self.gpu_driver / "bin/nvidia-smi").write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"\n')
        (self.gpu_driver / "bin/nvidia-smi").chmod(0o755)
        self.runs = []
        self.log_entries = []
        self.clusters = {}
        self.repositories = {}

        # Tests change these.
        self.runs_containers = False
        self.expands_args = False  # Google does not document whether it expands $(NAME) in them.
        self.list_lag = 0  # Seconds before a new job appears in lists.
        self.page_size = 100
        self.core_quota = 20  # For all live jobs on Vertex AI together, if a test sets `has_quota`.
        self.has_quota = False
        self.cluster_token = None  # If set, this is the access token that every login gets.
        self.cluster_access = {}  # The endpoint and the certificate of each new GKE cluster.

        # By the id that the discovery document gives the method.
        self.handlers = {
            f"{_GKE}.clusters.create": self._create_cluster,
            f"{_GKE}.clusters.get": self._get_cluster,
            f"{_GKE}.clusters.list": self._list_clusters,
            f"{_GKE}.clusters.delete": self._delete_cluster,
            f"{_GKE}.operations.get": self._get_cluster_operation,
            f"{_ARTIFACTS}.repositories.get": self._get_repository,
            f"{_ARTIFACTS}.repositories.create": self._create_repository,
            f"{_ARTIFACTS}.operations.get": self._get_repository_operation,
            "logging.entries.list": self._list_log_entries,
            "storage.objects.list": self._list_objects,
            "storage.objects.get": self._get_object,
            "storage.objects.delete": self._delete_object,
            "storage.objects.rewrite": self._rewrite_object,
        }
        for api in (_VERTEX, _CAIP):
            self.handlers[f"{api}.create"] = self._create_job
            self.handlers[f"{api}.get"] = self._get_job
            self.handlers[f"{api}.list"] = self._list_jobs
            self.handlers[f"{api}.cancel"] = self._cancel_job

    def close(self):
        for run in self.runs:
            run.close()

    def log(self, run, task, text, written=None):
        """Add a log entry that is received now. `written` is its own timestamp, if it is late."""
        with self.lock:
            number = len(self.log_entries)
            entry = {
                "insertId": f"{number:09}",
                "resource": {"type": "ml_job", "labels": {"job_id": run.id, "task_name": task}},
                "timestamp": written or now(),
                "receiveTimestamp": now(),
            }
            # Google uses both forms, so the entries alternate between them.
            if number % 2:
                entry["textPayload"] = text
            else:
                entry["jsonPayload"] = {
                    "message": text,
                    "levelname": "INFO",
                    "attrs": {"tag": task},
                }
            with suppress(ValueError, TypeError):  # A printed object becomes the payload itself.
                entry["jsonPayload"] = {**json.loads(text), "attrs": {"tag": task}}
                entry.pop("textPayload", None)
            self.log_entries.append(entry)

    def _create_job(self, path, query, body):
        assert len(body["labels"]) <= 64
        for key, value in body["labels"].items():
            assert re.fullmatch("[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}")
        if "jobId" in body:
            assert re.fullmatch(r"[A-Za-z]\w{0,127}", body["jobId"], re.ASCII)
            if any(run.id == body["jobId"] for run in self.runs):
                raise Refusal(409, "A job with this id already exists.")
        else:
            self._check_vertex_job(body)
        run = Run(self, body, body.get("jobId") or str(7000 + len(self.runs)))
        self.runs.append(run)
        return run.as_json()

    def _check_vertex_job(self, body):
        if "baseOutputDirectory" in body["jobSpec"]:  # Every bucket here is multi-regional.
            raise Refusal(400, "The Cloud Storage bucket is in location `us`. It must be regional.")
        live = [run.body for run in self.runs if not run.ended]
        if self.has_quota and sum(map(_cores, [body, *live])) > self.core_quota:
            metric = "aiplatform.googleapis.com/custom_model_training_cpus"
            raise Refusal(429, f"The following quota metrics exceed quota limits: {metric}")

    def _find_run(self, path):
        job_id = _last_part(path).removesuffix(":cancel")
        for run in self.runs:
            if run.id == job_id:
                return run
        raise Refusal(404, "No such job.")

    def _get_job(self, path, query, body):
        return self._find_run(path).as_json()

    def _cancel_job(self, path, query, body):
        run = self._find_run(path)
        if run.ended:
            raise Refusal(400, "The job has ended.")
        run.cancel()
        return {}

    def _list_jobs(self, path, query, body):
        is_caip = "customJobs" not in path
        runs = [run for run in self.runs if run.is_caip == is_caip and run.age >= self.list_lag]
        label = re.fullmatch(r"labels\.(\w+)=(.+)", query.get("filter", ""))
        in_states = re.fullmatch(r"labels\.(\w+):\* AND \((.+)\)", query.get("filter", ""))
        if in_states:
            states = re.findall(r'state="JOB_STATE_(\w+)"', in_states[2])
            runs = [
                run for run in runs if in_states[1] in run.body["labels"] and run.state in states
            ]
        elif label:
            runs = [run for run in runs if run.body["labels"].get(label[1]) == label[2]]
        elif "filter" in query:
            prefix = re.fullmatch(r"jobId:(\w+)\*", query["filter"])[1]
            runs = [run for run in runs if run.id.startswith(prefix)]
        key = "jobs" if is_caip else "customJobs"
        return self._page(key, [run.as_json() for run in runs], query)

    def _page(self, key, items, query):
        start = int(query.get("pageToken", 0))
        end = start + min(int(query.get("pageSize", 20)), self.page_size)
        page = {}
        if items[start:end]:  # Google leaves an empty list out.
            page[key] = items[start:end]
        if end < len(items):
            page["nextPageToken"] = str(end)
        return page

    def _list_log_entries(self, path, query, body):
        assert body["orderBy"] == "timestamp asc"
        if "pageToken" not in body:
            return {"nextPageToken": "0"}  # Google may send an empty page that is not the last.
        conditions = [
            re.fullmatch(r'([\w.]+)([<>]?=?)"(.*)"', condition).groups()
            for condition in body["filter"].split(" AND ")
        ]
        entries = [
            entry
            for entry in self.log_entries
            if all(_satisfies(entry, *condition) for condition in conditions)
        ]
        entries.sort(key=operator.itemgetter("timestamp", "insertId"))
        return self._page("entries", entries, body)

    def _list_objects(self, path, query, body):
        bucket = self.buckets / path.split("/")[3]
        items = [
            {
                "name": str(file.relative_to(bucket)),
                "size": str(file.stat().st_size),
                "updated": times.stamp(file.stat().st_ctime, exactly=True),
            }
            for file in sorted((bucket / query["prefix"]).rglob("*"))
            if file.is_file()
        ]
        return self._page("items", items, query)

    def _object_file(self, path):
        bucket, _, name = path.partition("/b/")[2].partition("/o/")
        return self.buckets / bucket / name

    def _get_object(self, path, query, body):
        return self._object_file(path).read_bytes()

    def _delete_object(self, path, query, body):
        file = self._object_file(path)
        if not file.exists():
            raise Refusal(404, "No such object.")
        file.rmdir() if path.endswith("/") else file.unlink()
        return b""

    def _rewrite_object(self, path, query, body):
        """As for a large object, it takes two calls."""
        if "rewriteToken" not in query:
            return {"done": False, "rewriteToken": "half"}
        source, _, target = path.partition("/rewriteTo")
        self._write_object(self._object_file(target), self._object_file(source).read_bytes())
        return {"done": True}

    def upload_object(self, path, query, data):
        assert query["uploadType"] == "media"
        file = self._object_file(f"{path}/{query['name']}")
        if query["name"].endswith("/"):
            file.mkdir(parents=True, exist_ok=True)
        else:
            self._write_object(file, data)
        return {"name": query["name"]}

    def _write_object(self, file, data):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)

    def _get_repository(self, path, query, body):
        if path not in self.repositories:
            raise Refusal(404, "No such repository.")
        return self.repositories[path]

    def _create_repository(self, path, query, body):
        uri = f"{os.environ['TESTBED_REGISTRY']}/{PROJECT}/{query['repositoryId']}"
        self.repositories[f"{path}/{query['repositoryId']}"] = {**body, "registryUri": uri}
        return {"name": path.removeprefix("v1/").replace("repositories", "operations/1")}

    def _get_repository_operation(self, path, query, body):
        return {"name": path.removeprefix("v1/"), "done": True}

    def _create_cluster(self, path, query, body):
        cluster = {**body["cluster"], "location": _location(path), "status": "RUNNING"}
        self.clusters[cluster["name"]] = cluster | self.cluster_access
        return {"name": "operation-1", "status": "RUNNING"}

    def _get_cluster(self, path, query, body):
        if _last_part(path) not in self.clusters:
            raise Refusal(404, "No such cluster.")
        return self.clusters[_last_part(path)]

    def _list_clusters(self, path, query, body):
        clusters = [
            cluster
            for cluster in self.clusters.values()
            if _location(path) in ("-", cluster["location"])
        ]
        return {"clusters": clusters} if clusters else {}

    def _delete_cluster(self, path, query, body):
        del self.clusters[_last_part(path)]
        return {"name": "operation-2", "status": "PENDING"}

    def _get_cluster_operation(self, path, query, body):
        return {"name": _last_part(path), "status": "DONE"}


def _cores(body):
    """Those of a Vertex AI job's first machine, such as 4 for n1-standard-4."""
    return int(body["jobSpec"]["workerPoolSpecs"][0]["machineSpec"]["machineType"].split("-")[-1])


def _last_part(path):
    return path.rpartition("/")[2]


def _location(path):
    """From a path such as v1/projects/PROJECT/locations/LOCATION/clusters."""
    return path.split("/")[4]


def _satisfies(entry, field, comparison, expected):
    """Whether a log entry meets one condition of a filter. `field` is like `resource.type`."""
    actual = entry
    for key in field.split("."):
        actual = actual[key]
    if field.lower().endswith("timestamp"):
        actual = times.seconds(actual) or 0
        expected = times.seconds(expected) or 0
    return _COMPARISONS[comparison](actual, expected)
