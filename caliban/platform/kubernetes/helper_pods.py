"""The small pods that Caliban starts for its own needs, with the identity of a job's pods."""

from caliban.platform.kubernetes import Json, names
from caliban.platform.kubernetes.template import ARCHITECTURE, GPU_RESOURCE, TPU_RESOURCE

_INHERITED_FIELDS = ("serviceAccountName", "imagePullSecrets", "securityContext")


def template(job_template: Json, name: str, container: Json) -> Json:
    """The template of a pod that may do what the job's may, and needs almost no resources.

    `container` has the fields that differ from the job's, such as its name and its command.
    """
    job_spec = job_template["spec"]
    job_container = job_spec["containers"][0]
    inherited = {
        key: job_container[key] for key in ("image", "securityContext") if key in job_container
    }
    resources = {"limits": {"cpu": "1", "memory": "256Mi"}, "requests": {"cpu": "10m"}}
    spec = {
        **{key: job_spec[key] for key in _INHERITED_FIELDS if key in job_spec},
        "containers": [{**inherited, "resources": resources, **container}],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        # GKE Autopilot refuses a pod that tolerates an accelerator and does not ask for one.
        "tolerations": [
            toleration
            for toleration in job_spec.get("tolerations", ())
            if toleration.get("key") not in (GPU_RESOURCE, TPU_RESOURCE)
        ],
    }
    if ARCHITECTURE in job_spec.get("nodeSelector", {}):  # The image may run on no other.
        spec["nodeSelector"] = {ARCHITECTURE: job_spec["nodeSelector"][ARCHITECTURE]}
    # With these two labels replaced, it is not mistaken for one of the job's pods.
    labels = {**job_template["metadata"]["labels"], names.JOB: name, names.LAUNCH: name}
    return {"metadata": {**job_template["metadata"], "labels": labels}, "spec": spec}
