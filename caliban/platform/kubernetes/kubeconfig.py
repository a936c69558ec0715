"""Finds a cluster in the user's kubeconfig, or from inside a pod, and finds it again later."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caliban.errors import CalibanError, UsageError, suggest
from caliban.platform.api import Unreachable

if TYPE_CHECKING:
    from caliban.platform.kubernetes.client import Client

# Plain values that lead back to a cluster: `server`, `namespace`, and `files` with `context`.
Address = Mapping[str, Any]
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def locate(environ: Mapping[str, str], context: str | None) -> Address | None:
    """None when there is no kubeconfig, and this is no pod. No credential is used."""
    files = _files(environ)
    contexts, current = _contexts(files)
    if not contexts and "KUBERNETES_SERVICE_HOST" in environ and _POD_NAMESPACE.exists():
        server = f"{environ['KUBERNETES_SERVICE_HOST']}:{environ.get('KUBERNETES_SERVICE_PORT')}"
        return {"server": server, "namespace": _POD_NAMESPACE.read_text().strip()}
    if not contexts:
        return None
    if (name := context or current) not in contexts:
        problem = f"has no context {name!r}" if name else "has no current context"
        advice = suggest(name or "", contexts) or f" Give --context one of: {', '.join(contexts)}."
        raise UsageError(f"Your kubeconfig {problem}.{advice}")
    return {"files": files, "context": name, **contexts[name]}


def require(environ: Mapping[str, str], context: str | None) -> Address:
    if address := locate(environ, context):
        return address
    raise UsageError(
        "There is no cluster in your kubeconfig. Set KUBECONFIG to a file that has one."
    )


def connect(address: Address, environ: Mapping[str, str]) -> "Client":
    """To that very server, whatever has become of the current context. Raises Unreachable."""
    from kubernetes import config
    from kubernetes.client import Configuration

    from caliban.platform.kubernetes.client import Client, with_credentials

    configuration = Configuration()
    if "context" not in address:
        here = locate({**environ, "KUBECONFIG": os.devnull}, None)
        if not here or here["server"] != address["server"]:
            raise Unreachable(
                "These jobs were launched from a pod. Look at them from that cluster."
            )
        with_credentials(lambda: config.load_incluster_config(configuration))
        return Client(configuration, address["namespace"])
    for files in (address["files"], _files(environ)):
        same = [
            n for n, found in _contexts(files)[0].items() if found["server"] == address["server"]
        ]
        if same:
            name = address["context"] if address["context"] in same else same[0]
            arguments = (os.pathsep.join(files), name, configuration, False)
            with_credentials(lambda: config.load_kube_config(*arguments))  # noqa: B023
            return Client(configuration, address["namespace"])
    raise Unreachable(f"Your kubeconfig no longer has {address['server']}. Add that cluster again.")


def _files(environ: Mapping[str, str]) -> list[str]:
    listed = (environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return [os.path.abspath(os.path.expanduser(path)) for path in listed if path]


def _contexts(files: list[str]) -> tuple[dict[str, Address], str | None]:
    """Each context's server and namespace, and the current one. The first file to say wins."""
    import yaml

    named: dict[str, dict[str, Any]] = {"cluster": {}, "context": {}}
    current = None
    for path in filter(os.path.isfile, files):
        try:
            document = (
                yaml.load(Path(path).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
                or {}
            )
            current = current or document.get("current-context")
            for kind, found in named.items():
                for entry in document.get(f"{kind}s") or ():
                    found.setdefault(entry["name"], dict(entry[kind]))
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            # The parser's message could quote a token.
            raise CalibanError(f"{path} is not a kubeconfig. Check it with kubectl.") from None
    contexts: dict[str, Address] = {
        name: {
            "server": cluster.get("server"),
            "namespace": context.get("namespace") or "default",
            "unverified": bool(cluster.get("insecure-skip-tls-verify")),
        }
        for name, context in named["context"].items()
        if (cluster := named["cluster"].get(context.get("cluster")))
    }
    return contexts, current
