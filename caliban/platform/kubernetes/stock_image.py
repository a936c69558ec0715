"""Pins a stock image to its digest, and checks that it can run the jobs.

Only a container can say which programs and packages an image has, and there may be no engine here.
So the first launch with each image runs a small Job on the cluster, the "probe", and the answer is
kept. The probe also tells us the digest of an image whose registry this machine cannot ask.
"""

import hashlib
import json
import os
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from typing import Any

from caliban._os import files
from caliban.errors import CalibanError, UsageError
from caliban.image.logins import LoginSource
from caliban.image.references import Reference
from caliban.image.registry import Registries
from caliban.platform.api import Context, Reason
from caliban.platform.kubernetes import Json, helper_pods, names, status
from caliban.platform.kubernetes.client import ApiError, Client
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.kubernetes.pods import Cause, Pod
from caliban.platform.kubernetes.template import escape_dollars
from caliban.snapshot import probe
from caliban.snapshot.program import PYTHON, Program
from caliban.snapshot.store import Snapshot

_JOBS = "batch/v1/jobs"
_CONTAINER = "probe"
_TIMEOUT = 15 * 60  # Seconds. The cluster may have to add a node, and pull a large image to it.
# If the jobs can be submitted without the probe, it waits this many seconds on a cluster that says
# it has no room, and the second number on one that has yet to say anything.
_PATIENCE = 5
_PATIENCE_WITH_SILENCE = 60
_BASIC_PROGRAMS = ("tar", "find", "sleep")
# Prints the programs that it finds on its first line, and what Python has on its last.
_SCRIPT = f"""\
for program in {" ".join(_BASIC_PROGRAMS)} gzip bash python python3; do
  command -v $program >/dev/null && printf '%s ' $program
done
echo
python -c "$0" 2>/dev/null || python3 -c "$0" 2>/dev/null || true"""


@dataclass(frozen=True)
class _Findings:
    """What a probe found. It is stored as JSON, with these fields as its keys."""

    programs: list[str]
    python: dict[str, Any]  # The keys `python` and `packages`, if the image has a Python.
    image_id: str  # The node's name for the image.


class _NoRoom(CalibanError):
    """The cluster has not started the probe, for want of a node, of quota or of admission."""


class ImageCheck:
    """Checks images for one launch. `job_template` is that of its pods."""

    def __init__(
        self,
        client: Client,
        config: KubernetesConfig,
        job_template: Json,
        context: Context,
        snapshot: Snapshot,
        program: Program,
    ) -> None:
        self._client = client
        self._config = config
        self._name = str(config.image.container_image)
        self._job_template = job_template
        self._environ = context.environ
        self._notify = context.notify
        self._cache_folder = snapshot.store_root / "images" / "stock"
        self._program = program

    def of_stock_image(self, login: LoginSource) -> dict[str, Any]:
        """Describe `--container_image` as `Backend.prepare` does.

        Raises UsageError if it does not exist, or cannot run the jobs.
        """
        image = Reference.parse(self._name)
        if not image.is_pinned:
            try:
                image = Registries(self._environ, login).pin(image)
            except CalibanError:
                # The cluster may have a login, a mirror or a route to the registry that we lack.
                return self._of_tag()
        return self.of_pinned(str(image))

    def of_pinned(self, image: str, base: str | None = None) -> dict[str, Any]:
        """Like `of_stock_image`. `base` is the stock image, if `image` is that with the code."""
        # What this cluster can pull depends on the repository and on the pod's credentials.
        spec = self._job_template["spec"]
        access = [spec.get("serviceAccountName"), spec.get("imagePullSecrets")]
        key = json.dumps([base or image, image.partition("@")[0], self._client.location, access])
        record = self._cache_folder / hashlib.sha256(key.encode()).hexdigest()
        try:
            findings = _Findings(**json.loads(record.read_bytes()))
        except (OSError, ValueError):
            try:
                findings = self._probe(image, patience=_PATIENCE)
            except _NoRoom as error:
                self._notify(f"{error} So the image is not checked, nor are its packages recorded.")
                return {"image": image}
            record.parent.mkdir(parents=True, exist_ok=True)
            files.write_atomically(record, json.dumps(asdict(findings)).encode())
        return {"image": image, **self._judge(findings)}

    def _of_tag(self) -> dict[str, Any]:
        name = self._name
        try:
            findings = self._probe(name, patience=_TIMEOUT)
        except _NoRoom as error:
            raise CalibanError(
                f"{error} Try again, or name it by digest: IMAGE@sha256:..."
            ) from None
        description = self._judge(findings)
        with suppress(UsageError):
            pulled = Reference.parse(findings.image_id.rpartition("://")[2])
            if pulled.is_pinned and Reference.parse(name).at(pulled.version) == pulled:
                return {"image": str(pulled), **description}
        self._notify(f"{name} was not pulled from a registry, so it has no digest to pin jobs to.")
        return {"image": name, **description}

    def _judge(self, findings: _Findings) -> Mapping[str, Any]:
        """The `python` and `packages` to record. Raises UsageError if a program is missing."""
        has_setup = bool(self._config.image.setup)
        needed = list(_BASIC_PROGRAMS)
        if self._config.sends_code:
            needed.append("gzip")
        if has_setup:
            needed.append("bash")
        elif self._program.command[0] == PYTHON and "python3" not in findings.programs:
            needed.append(PYTHON)
        missing = [name for name in needed if name not in findings.programs]
        if missing:
            raise self._lacks(", ".join(missing))
        return {} if has_setup else findings.python  # Set-up lines may install other packages.

    def _lacks(self, programs: str) -> UsageError:
        return UsageError(
            f"The image {self._name} lacks {programs}, which the jobs "
            "need. Choose another, such as python:3.12-slim."
        )

    def _probe(self, image: str, patience: float) -> _Findings:
        """`patience` is how many seconds to wait for a node. Raises _NoRoom after that."""
        self._notify(f"Checking the image {self._name} on the cluster.")
        name = f"caliban-probe-{os.urandom(4).hex()}"
        try:
            try:
                self._client.create(_JOBS, self._manifest(name, image))
            except ApiError as error:
                raise _NoRoom(f"No Job could be started to check the image. {error}") from error
            pod = self._wait_for_end(name, patience)
            with closing(self._client.log_lines(pod.name, container=_CONTAINER)) as lines:
                output = b"".join(lines).decode(errors="replace")
        finally:
            self._client.delete(_JOBS, name)
        programs, _, python_output = output.partition("\n")
        python = {}
        with suppress(ValueError):
            python = probe.read_packages(python_output)
        return _Findings(programs.split(), python, pod.image_id)

    def _manifest(self, name: str, image: str) -> Json:
        command = [escape_dollars(word) for word in ("/bin/sh", "-c", _SCRIPT, probe.SCRIPT)]
        container = {"name": _CONTAINER, "image": image, "command": command}
        template = helper_pods.template(self._job_template, name, container)
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": template["metadata"]["labels"]},
            "spec": {
                "template": template,
                "backoffLimit": 0,
                # With these two it goes away even if Caliban is killed.
                "activeDeadlineSeconds": _TIMEOUT,
                "ttlSecondsAfterFinished": 60,
            },
        }

    def _wait_for_end(self, name: str, patience: float) -> Pod:
        began = time.monotonic()
        while True:
            waited = time.monotonic() - began
            found = self._client.find("v1/pods", labelSelector=f"{names.JOB}={name}")
            pod = Pod(found[0], _CONTAINER) if found else None
            if pod and pod.exit_code == 0:
                return pod
            cause = (pod.failure_cause() or pod.waiting_cause(events=())) if pod else None
            if cause and cause.reason is Reason.COULD_NOT_START and "/bin/sh" in cause.message:
                raise self._lacks("/bin/sh")
            if cause and (cause.is_fatal or (pod and pod.has_finished)):
                raise UsageError(f"The cluster cannot run {self._name}. {cause.message}")
            if waited > (_TIMEOUT if pod and pod.has_node else patience):
                cause = cause or self._why_no_pod(name)
                if cause or waited > _PATIENCE_WITH_SILENCE:
                    detail = cause.message if cause else "It has not said why."
                    raise _NoRoom(f"The cluster has not started a pod to check the image. {detail}")
            time.sleep(min(0.1 + waited / 20, 2))

    def _why_no_pod(self, name: str) -> Cause | None:
        with suppress(ApiError):  # The user may not be allowed to ask.
            job = self._client.get(_JOBS, name)
            if job and job["spec"].get("suspend"):
                return status.SUSPENDED
        with suppress(ApiError):
            events = self._client.find("v1/events", fieldSelector=f"involvedObject.name={name}")
            return status.refusal_of_pods(events)
        return None
