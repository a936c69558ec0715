"""Finds a cluster in the user's kubeconfig, or from inside a pod, and connects to it."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caliban.errors import CalibanError, UsageError, suggest
from caliban.platform.api import Unreachable
from caliban.platform.kubernetes import Json

if TYPE_CHECKING:
    from caliban.platform.kubernetes.client import Client
    from caliban.platform.kubernetes.transport import Transport

# Where a cluster is. It is stored with a launch as JSON, and holds no credentials. Every address
# has the keys `server` and `namespace`. One from a kubeconfig adds `files`, `context` and
# `unverified` (TLS verification is off). One on GKE adds `project`, `location` and `name`.
Address = Mapping[str, Any]
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key")
_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class _Context:
    """A context, with the entries that it names. The paths of their certificates are absolute."""

    name: str
    namespace: str
    cluster: Json
    user: Json = field(repr=False)

    @property
    def server(self) -> str | None:
        return self.cluster.get("server")

    def require_plug_in(self) -> str | None:
        """The program that supplies the credentials, if any. Raises Unreachable if missing."""
        plug_in = self.user.get("exec")
        if not isinstance(plug_in, dict) or not plug_in.get("command"):
            return None
        command = str(plug_in["command"])
        is_relative = "/" in command and not os.path.isabs(command)  # The package finds those.
        if not is_relative and not shutil.which(command):
            hint = " ".join(str(plug_in.get("installHint") or "Install it.").split())
            raise Unreachable(
                f"Your kubeconfig gets its credentials from {command}, which is not installed, or "
                f"not on the PATH. {hint}"
            )
        return command


@dataclass(frozen=True)
class _Kubeconfig:
    contexts: dict[str, _Context]  # By name.
    current_context: str | None


def locate(environ: Mapping[str, str], context: str | None) -> Address | None:
    """The address of a context, by default the current one. This uses no credentials.

    With no kubeconfig, it is the cluster that this process runs in, or else None.
    """
    files = _kubeconfig_files(environ)
    config = _read(files)
    if not config.contexts:
        return _in_cluster_address(environ)
    name = context or config.current_context or ""
    if name not in config.contexts:
        problem = f"has no context {name!r}" if name else "has no current context"
        choices = f" Give --context one of: {', '.join(config.contexts)}."
        raise UsageError(f"Your kubeconfig {problem}.{suggest(name, config.contexts) or choices}")
    chosen = config.contexts[name]
    return {
        "files": files,
        "context": name,
        "server": chosen.server,
        "namespace": chosen.namespace,
        "unverified": bool(chosen.cluster.get("insecure-skip-tls-verify")),
    }


def require(environ: Mapping[str, str], context: str | None) -> Address:
    """Like `locate`, but raises UsageError if there is no cluster."""
    address = locate(environ, context)
    if not address:
        raise UsageError(
            "There is no cluster in your kubeconfig. Set KUBECONFIG to a file that has one."
        )
    return address


def connect(address: Address, environ: Mapping[str, str]) -> "Client":
    """Connect to the address's server, even if the contexts have changed. Raises Unreachable."""
    from caliban.platform.kubernetes.client import Client
    from caliban.platform.kubernetes.transport import PlainTransport

    if "context" not in address:
        here = _in_cluster_address(environ)
        if not here or here["server"] != address["server"]:
            raise Unreachable(
                "These jobs were launched from a pod. Look at them from that cluster."
            )
        return Client(_package_transport(files=[], context=None), address["namespace"])

    files, context = _find_context(address, environ)
    through_package = partial(_package_transport, files, context)
    if PlainTransport.fits(context.cluster, context.user):
        transport = PlainTransport(context.cluster, context.user, through_package)
        return Client(transport, address["namespace"])
    return Client(through_package(), address["namespace"])


def _package_transport(files: list[str], context: _Context | None) -> "Transport":
    """With no `context`, it uses the credentials of the pod that this process runs in."""
    from kubernetes import config
    from kubernetes.client import Configuration

    from caliban.platform.kubernetes.transport import PackageTransport, with_credentials

    configuration = Configuration()
    plug_in = None
    if context:
        plug_in = context.require_plug_in()
        load = partial(
            config.load_kube_config,
            config_file=os.pathsep.join(files),
            context=context.name,
            client_configuration=configuration,
            persist_config=False,
        )
    else:
        load = partial(config.load_incluster_config, configuration)
    with_credentials(load, plug_in)
    return PackageTransport(configuration, plug_in)


def _find_context(address: Address, environ: Mapping[str, str]) -> tuple[list[str], _Context]:
    """Kubeconfig files, and a context in them, that lead to the address's server.

    The files and the context that the address recorded are preferred to the present ones.
    """
    for files in (address["files"], _kubeconfig_files(environ)):
        contexts = _read(files).contexts
        matching = [name for name in contexts if contexts[name].server == address["server"]]
        if address["context"] in matching:
            return files, contexts[address["context"]]
        if matching:
            return files, contexts[matching[0]]
    raise Unreachable(f"Your kubeconfig no longer has {address['server']}. Add that cluster again.")


def _in_cluster_address(environ: Mapping[str, str]) -> Address | None:
    if "KUBERNETES_SERVICE_HOST" not in environ or not _POD_NAMESPACE_FILE.exists():
        return None
    server = f"{environ['KUBERNETES_SERVICE_HOST']}:{environ.get('KUBERNETES_SERVICE_PORT')}"
    return {"server": server, "namespace": _POD_NAMESPACE_FILE.read_text().strip()}


def _kubeconfig_files(environ: Mapping[str, str]) -> list[str]:
    paths = (environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return [os.path.abspath(os.path.expanduser(path)) for path in paths if path]


def _read(files: list[str]) -> _Kubeconfig:
    """Merge the files as kubectl does: the first file to define a name wins.

    The `kubernetes` package can do this too, but is too slow to import for a dry run.
    """
    import yaml

    clusters: dict[str, Json] = {}
    contexts: dict[str, Json] = {}
    users: dict[str, Json] = {}
    current_context = None
    for path in filter(os.path.isfile, files):
        try:
            document = yaml.safe_load(Path(path).read_bytes()) or {}
            current_context = current_context or document.get("current-context")
            for entry in document.get("clusters") or ():
                clusters.setdefault(entry["name"], _with_absolute_paths(entry["cluster"], path))
            for entry in document.get("contexts") or ():
                contexts.setdefault(entry["name"], dict(entry["context"]))
            for entry in document.get("users") or ():
                users.setdefault(entry["name"], _with_absolute_paths(entry.get("user") or {}, path))
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            # The parser's own message is not shown, because it could quote a token.
            raise CalibanError(f"{path} is not a kubeconfig. Check it with kubectl.") from None

    resolved = {
        name: _Context(
            name=name,
            namespace=context.get("namespace") or "default",
            cluster=clusters[context["cluster"]],
            user=users.get(context.get("user", ""), {}),
        )
        for name, context in contexts.items()
        if clusters.get(context.get("cluster", ""))
    }
    return _Kubeconfig(resolved, current_context)


def _with_absolute_paths(entry: Json, kubeconfig: str) -> Json:
    """Paths in a kubeconfig are relative to its own folder."""
    folder = os.path.dirname(kubeconfig)
    return {
        key: os.path.join(folder, value) if key in _PATH_KEYS else value
        for key, value in entry.items()
    }
