"""GKE's management API: finds, connects to, creates and deletes clusters."""

import base64
import tempfile
import time
from typing import TYPE_CHECKING, Any

from caliban.errors import CalibanError, UsageError, suggest
from caliban.platform.api import Unreachable
from caliban.platform.google.account import Account, Json
from caliban.platform.google.errors import GoogleError, LoggedOut
from caliban.platform.kubernetes.kubeconfig import Address

if TYPE_CHECKING:
    from caliban.platform.kubernetes.client import Client

_PAUSE = 5.0


class Clusters:
    def __init__(self, account: Account, project: str | None) -> None:
        self._account = account
        self.project = account.project(project)
        self._locations = account.api("container", "v1").projects().locations()

    def all(self, location: str | None) -> list[Json]:
        parent = f"projects/{self.project}/locations/{location or '-'}"
        answer = self._account.read(self._locations.clusters().list(parent=parent))
        if missing := answer.get("missingZones"):
            raise Unreachable(
                f"GKE could not look in {', '.join(missing)}. Try again, or give --zone."
            )
        return list(answer.get("clusters", ()))

    def choose(self, name: str | None, location: str | None) -> Json:
        clusters = self.all(location)
        matching = [cluster for cluster in clusters if name in (None, cluster["name"])]
        if len(matching) == 1:
            return matching[0]
        if matching:
            listed = ", ".join(
                f"{cluster['name']} in {cluster['location']}" for cluster in matching
            )
            raise UsageError(f"Say which cluster, with --cluster_name and --zone: {listed}.")
        advice = suggest(name or "", (cluster["name"] for cluster in clusters))
        raise UsageError(
            f"The project {self.project} has no cluster{f' {name}' * bool(name)}."
            + (advice or " caliban cluster ls lists them, and caliban cluster create makes one.")
        )

    def address(self, cluster: Json, namespace: str | None) -> Address:
        if cluster["status"] in ("PROVISIONING", "STOPPING", "ERROR"):
            raise CalibanError(
                f"The cluster {cluster['name']} is {cluster['status']}, and takes no jobs."
            )
        known = {"name": cluster["name"], "location": cluster["location"], "namespace": namespace}
        return {"project": self.project, "server": f"the GKE cluster {cluster['name']}", **known}

    def connect(self, address: Address) -> "Client":
        from kubernetes.client import Configuration

        from caliban.platform.kubernetes.client import Client

        try:
            cluster = self._account.read(self._locations.clusters().get(name=self._path(address)))
        except GoogleError as error:
            raise Unreachable(str(error)) from error
        configuration: Any = Configuration()
        endpoints = cluster.get("controlPlaneEndpointsConfig", {})
        if endpoints.get("ipEndpointsConfig", {}).get("enabled") is False:
            # This name has a public certificate, which the cluster's own authority did not sign.
            configuration.host = f"https://{endpoints['dnsEndpointConfig']['endpoint']}"
        else:
            configuration.host = f"https://{cluster['endpoint']}"
            authority = tempfile.NamedTemporaryFile(suffix=".crt", buffering=0)  # noqa: SIM115
            authority.write(base64.b64decode(cluster["masterAuth"]["clusterCaCertificate"]))
            configuration.ssl_ca_cert = authority.name

        def renew(configuration: Any) -> None:
            # Releases of the client differ in which of these they read.
            bearer = f"Bearer {self._account.token()}"
            configuration.api_key = {"authorization": bearer, "BearerToken": bearer}

        renew(configuration)  # The hook never runs unless there is a first value.
        configuration.refresh_api_key_hook = renew
        client = Client(configuration, address["namespace"])
        if configuration.ssl_ca_cert:
            client.keep(authority)
        return client

    def create(self, location: str, cluster: Json) -> None:
        parent = f"projects/{self.project}/locations/{location}"
        self._finish(
            self._locations.clusters().create(parent=parent, body={"cluster": cluster}), location
        )

    def delete(self, cluster: Json) -> None:
        self._finish(
            self._locations.clusters().delete(name=self._path(cluster)), cluster["location"]
        )

    def _path(self, cluster: Address) -> str:
        return f"projects/{self.project}/locations/{cluster['location']}/clusters/{cluster['name']}"

    def _finish(self, request: Any, location: str) -> None:
        operation, pause = self._account.call(request), 0.1
        name = f"projects/{self.project}/locations/{location}/operations/{operation['name']}"
        while operation["status"] != "DONE":
            time.sleep(pause := min(2 * pause, _PAUSE))
            try:
                operation = self._account.call(self._locations.operations().get(name=name))
            except LoggedOut:
                raise
            except Unreachable:
                continue  # It goes on without us.
        if error := operation.get("error"):
            raise CalibanError(f"GKE said: {error.get('message')}")


def blueprint(
    name: str, zone: str, channel: str, standard: bool, single_zone: bool
) -> tuple[str, Json]:
    """Where a new cluster goes, and what it is."""
    cluster: Json = {"name": name, "releaseChannel": {"channel": channel}}
    if not standard and not single_zone:
        return region_of(zone), {**cluster, "autopilot": {"enabled": True}}
    scopes = {"oauthScopes": ["https://www.googleapis.com/auth/cloud-platform"]}
    # Nodes for jobs are added as they are needed. Google's quotas still apply.
    limits = {"cpu": 1000, "memory": 8000, "nvidia-tesla-t4": 16, "nvidia-l4": 16}
    cluster["nodePools"] = [{"name": "default-pool", "initialNodeCount": 1, "config": scopes}]
    cluster["autoscaling"] = {
        "enableNodeAutoprovisioning": True,
        "autoprovisioningNodePoolDefaults": scopes,
        "resourceLimits": [{"resourceType": kind, "maximum": str(n)} for kind, n in limits.items()],
    }
    return zone if single_zone else region_of(zone), cluster


def region_of(location: str) -> str:
    return "-".join(location.split("-")[:2])
