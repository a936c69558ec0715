"""The launcher's side of pods that keep their files in the artifact store.

`caliban.artifacts.pod` is the pods' side.
"""

import fnmatch
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from caliban.artifacts import logs, pod, pod_program
from caliban.artifacts.bucket import Bucket, StoreError
from caliban.artifacts.logs import StoredLog
from caliban.config.artifacts import ArtifactConfig
from caliban.config.launch import LineageConfig, MetricsConfig
from caliban.config.options import Options
from caliban.errors import UsageError
from caliban.platform import artifact_storage, container_init, output_globs
from caliban.platform.api import JobRef
from caliban.platform.artifact_storage import ArtifactStorage, NotUploaded
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.kubernetes.outputs import VolumeUnreadable
from caliban.platform.kubernetes.template import POD_UID_VARIABLE


class PodUploads:
    """For a launch whose `KubernetesConfig.pod_store` is set."""

    def __init__(self, config: KubernetesConfig, options: Options) -> None:
        assert config.pod_store
        self._config = config
        self._options = options
        self._bucket = Bucket(config.pod_store)
        self.storage = ArtifactStorage(self._bucket)

    def check(self, environment: Mapping[str, Any], notify: Callable[[str], None]) -> None:
        """Raises UsageError if the image is known to be unable to upload."""
        python = environment.get("python")
        if python and tuple(map(int, re.findall("[0-9]+", python)[:2])) < (3, 10):
            raise UsageError(
                f"Pods need Python 3.10 or later to use the artifact store, and the image has "
                f"{python}. Choose another image, or keep the outputs on an --output_volume."
            )
        if "packages" in environment and "obstore" not in environment["packages"]:
            notify(
                "Each pod will install obstore with pip, to reach the artifact store. If pods "
                "have no package index, add it to the image."
            )
        config = self._config
        has_own_identity = config.secrets or config.service_account or config.pod_template
        if not has_own_identity and not config.job.names_from_shell:
            notify(
                "Pods will reach the artifact store as the namespace's default service account. "
                "If that has no access, their outputs are lost. To give them credentials, use "
                "--secret or --service_account."
            )

    def with_variables(self, job: JobRef, lead_host: str | None) -> JobRef:
        """The job, with the variables that hold the pod's program and its settings."""
        lineage = LineageConfig.parse(self._options)
        settings = pod.Settings(
            store=self._bucket.url,
            log_key=artifact_storage.log_key(job),
            outputs_key=artifact_storage.outputs_key(job),
            receipt_key=artifact_storage.receipt_key(job),
            writer_variable=POD_UID_VARIABLE,
            interrupted_code=container_init.Ending.INTERRUPTED.value,
            kept=self._kept_after_success(),
            needs_outputs=lineage.has_parents or lineage.outputs_launch is not None,
            lead_host=lead_host,
        )
        variables = {
            pod.SETTINGS_VARIABLE: json.dumps(settings._asdict()),
            pod_program.PROGRAM_VARIABLE: pod_program.packed(),
        }
        return job._replace(extra_variables={**job.extra_variables, **variables})

    def download_any_matching(self, job: JobRef, folder: Path, patterns: Sequence[str]) -> None:
        """Outputs that were never uploaded must not keep the job's log from being read."""
        with suppress(NotUploaded):
            self.storage.download_matching(job, folder, patterns)

    def download_logs(self, job: JobRef, folder: Path) -> bool:
        """Fill a folder as `container_init.LogCopy` would have, for `SavedLogs`."""
        try:
            for piece, data in StoredLog(self._bucket, artifact_storage.log_key(job)).read():
                if piece.writer not in (logs.LAUNCHER, logs.NOTICE):
                    _add_to_copy(folder, piece.writer, data)
        except StoreError as error:
            raise VolumeUnreadable(str(error)) from error
        return True

    def _kept_after_success(self) -> list[str]:
        """Metric files are always among them, since they have not been read yet."""
        globs = ArtifactConfig.parse(self._options).files
        if not globs:
            return []
        from caliban.metrics import readers

        globs += MetricsConfig.parse(self._options).files
        return [
            *map(output_globs.regular_expression, globs),
            *(f"(?i)(?:^|/){fnmatch.translate(pattern)}" for pattern in readers.FETCHED),
        ]


def _add_to_copy(folder: Path, pod_uid: str, data: memoryview) -> None:
    log = folder / container_init.log_name(pod_uid)
    if not log.exists():
        with open(folder / container_init.LOG_INDEX, "a") as index:
            index.write(f"{pod_uid}\n")
    with open(log, "ab") as file:
        file.write(data)
