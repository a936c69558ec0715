"""Gets ready the image that a launch's jobs run in, by whichever route the options choose."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from caliban.image.logins import LoginSource
from caliban.platform import remote_image
from caliban.platform.api import Context
from caliban.platform.kubernetes import Json, code_transfer
from caliban.platform.kubernetes.client import Client
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.kubernetes.stock_image import ImageCheck
from caliban.platform.kubernetes.template import ARCHITECTURE
from caliban.snapshot.program import Program
from caliban.snapshot.store import Snapshot


@dataclass(frozen=True)
class LaunchImage:
    """Its methods describe the image as `Backend.prepare` does, and raise CalibanError."""

    config: KubernetesConfig
    pod_template: Json
    context: Context
    snapshot: Snapshot
    program: Program
    prepare_registry: Callable[[], str]  # Gives the prefix to push under. Called only for a push.
    login: LoginSource

    def for_export(self) -> dict[str, Any]:
        """An image that holds the code. No cluster is asked about it."""
        if self.config.image.image_tag:
            return {"image": self.config.image.image_tag}
        node_selector = self.pod_template["spec"].get("nodeSelector", {})
        return remote_image.publish(
            self.config.image,
            self.context,
            self.snapshot,
            self.program,
            gpus=self.config.resources.gpu_request(),
            registry=self.prepare_registry(),
            login=self.login,
            volumes=self.config.mounts_in_workdir,
            architecture=node_selector.get(ARCHITECTURE),
        )

    def for_cluster(self, client: Client) -> dict[str, Any]:
        """A stock image is also tried on the cluster, with the identity of the jobs' pods."""
        config = self.config
        if not config.is_on_stock_image:
            return self.for_export()
        check = ImageCheck(
            client, config, self.pod_template, self.context, self.snapshot, self.program
        )
        if config.sends_code:
            code_transfer.check(config, self.context, self.snapshot, self.program)
            return check.of_stock_image(self.login)
        published = self.for_export()
        return published | check.of_pinned(published["image"], base=published["base"])
