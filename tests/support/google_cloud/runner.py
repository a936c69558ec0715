"""One training job in the fake Google Cloud. Its replicas can run on the test bed's Docker."""

import json
import os
import random
import re
import subprocess
import threading
import time
from typing import NamedTuple

from caliban.runtime import times

# How each pool's fields begin in a CAIP request, and the pool's name in logs.
_CAIP_POOLS = {
    "master": "master",
    "worker": "worker",
    "parameterServer": "ps",
    "evaluator": "evaluator",
}


def now():
    return times.stamp(time.time(), exactly=True)


class _Replica(NamedTuple):
    task_name: str  # Its name in Cloud Logging.
    task_type: str  # With `number`, its name in the description of the cluster.
    number: int
    container: dict  # In the form of Vertex AI's containerSpec.
    has_gpus: bool


class Run:
    """A job of Vertex AI or CAIP. `body` is the request that created it.

    Unless the cloud runs containers, it stays QUEUED until a test changes its state.
    """

    def __init__(self, cloud, body, job_id):
        self.id = job_id
        self.body = body
        self.is_caip = "jobId" in body
        self.state = "QUEUED"
        self.error = None
        self.created = now()
        self.started = None
        self.ended = None
        self._created_monotonic = time.monotonic()
        self._cloud = cloud
        self._container_names = []
        self._exit_codes = {}  # By task name.
        self._thread = None
        if cloud.runs_containers:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    @property
    def age(self):
        return time.monotonic() - self._created_monotonic

    def as_json(self):
        timestamps = {"createTime": self.created, "startTime": self.started, "endTime": self.ended}
        job = {**self.body, **{key: value for key, value in timestamps.items() if value}}
        if self.is_caip:
            job["state"] = self.state
            if self.error:
                job["errorMessage"] = self.error
        else:
            job["name"] = f"projects/123456/locations/us-central1/customJobs/{self.id}"
            job["state"] = f"JOB_STATE_{self.state}"
            if self.error:
                job["error"] = {"code": 3, "message": self.error}
        return job

    def finish(self, state, error=None):
        with self._cloud.lock:
            self.state = state
            self.error = error
            self.ended = now()

    def cancel(self):
        self.state = "CANCELLING"
        if not self._thread:
            self.finish("CANCELLED")

    def preempt(self):
        """As for a spot machine: the containers get SIGTERM, and their exit codes then count."""
        subprocess.run(["docker", "kill", "--signal=TERM", *self._container_names], check=True)

    def close(self):
        if self._thread and not self.ended:
            self.cancel()
            self._thread.join()

    def _caip_replicas(self):
        request = self.body["trainingInput"]
        for prefix, pool in _CAIP_POOLS.items():
            config = request.get(f"{prefix}Config", {})
            container = {
                **config,
                "command": config.get("containerCommand"),
                "args": request["args"],
            }
            is_master = pool == "master"
            count = 1 if is_master else int(request.get(f"{prefix}Count", 0))
            for number in range(count):
                task_type = "chief" if is_master else pool
                yield _Replica(
                    f"{pool}-replica-{number}",
                    task_type,
                    number,
                    container,
                    "acceleratorConfig" in config,
                )

    def _vertex_replicas(self):
        for position, pool in enumerate(self.body["jobSpec"]["workerPoolSpecs"]):
            task_type = f"workerpool{position}"
            for number in range(int(pool.get("replicaCount", 0))):
                yield _Replica(
                    f"{task_type}-{number}",
                    task_type,
                    number,
                    pool["containerSpec"],
                    "acceleratorType" in pool["machineSpec"],
                )

    def _run(self):
        replicas = list(self._caip_replicas() if self.is_caip else self._vertex_replicas())
        cluster = {}
        for replica in replicas:
            address = f"127.0.0.1:{random.randrange(20000, 30000)}"
            cluster.setdefault(replica.task_type, []).append(address)
        threads = [
            threading.Thread(target=self._run_replica, args=(replica, cluster))
            for replica in replicas
        ]
        with self._cloud.lock:
            if self.state == "QUEUED":  # It may have been cancelled already.
                self.state = "RUNNING"
            self.started = now()
        for thread in threads:
            thread.start()

        # The job is over once its lead has exited, any replica has failed, or it is cancelled.
        lead = replicas[0].task_name
        while self.state == "RUNNING" and lead not in self._exit_codes and not self._failures():
            time.sleep(0.02)
        failures = self._failures()
        was_cancelled = self.state == "CANCELLING"
        while any(thread.is_alive() for thread in threads):
            if failures or was_cancelled or len(threads) > 1:
                subprocess.run(["docker", "rm", "-f", *self._container_names], capture_output=True)
            threads[0].join(0.05)

        if was_cancelled:
            self.finish("CANCELLED")
        elif failures:
            task, code = failures[0]
            self.finish("FAILED", f"The replica {task} exited with a non-zero status of {code}.")
        else:
            self.finish("SUCCEEDED")

    def _failures(self):
        return [(task, code) for task, code in self._exit_codes.copy().items() if code]

    def _run_replica(self, replica, cluster):
        container = replica.container
        variables = {item["name"]: _expand(item["value"], {}) for item in container.get("env", ())}
        task = {"type": replica.task_type, "index": replica.number}
        cluster_variable = "TF_CONFIG" if self.is_caip else "CLUSTER_SPEC"
        variables[cluster_variable] = json.dumps({"cluster": cluster, "task": task})
        command = container.get("command") or []
        args = container.get("args", [])
        assert all((*command, *args, *variables.values())), "Google may refuse an empty value"
        if self._cloud.expands_args:
            command = [_expand(word, {"HOME": "/root"}) for word in command]
            args = [_expand(word, {"HOME": "/root"}) for word in args]

        # Otherwise `docker run` would report its pull in the job's log.
        subprocess.run(["docker", "pull", container["imageUri"]], capture_output=True, check=True)
        name = f"google-{os.urandom(4).hex()}"
        self._container_names.append(name)
        docker_run = ["docker", "run", "--rm", "--network=host", f"--name={name}"]
        docker_run.append(f"-v={self._cloud.buckets}:/gcs")
        if replica.has_gpus:  # Google mounts the driver, and sets no variable that leads to it.
            docker_run.append(f"-v={self._cloud.gpu_driver}:/usr/local/nvidia:ro")
        docker_run += [f"-e={key}={value}" for key, value in variables.items()]
        if command:
            docker_run.append(f"--entrypoint={command[0]}")
        docker_run += [container["imageUri"], *command[1:], *args]
        with subprocess.Popen(
            docker_run, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            for line in process.stdout:
                self._cloud.log(self, replica.task_name, line)
        self._exit_codes[replica.task_name] = process.returncode


def _expand(text, variables):
    """Replace $$ with $, and $(NAME) with the variable's value if there is one."""

    def replacement(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\((\w+)\)", replacement, text)
