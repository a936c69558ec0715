"""Refuses flags that cannot work together on Kubernetes. It needs no cluster."""

from caliban.errors import UsageError
from caliban.platform import hardware
from caliban.platform.api import Context
from caliban.platform.kubernetes.options import KubernetesConfig
from caliban.platform.replicas import refuse


def check_flags(config: KubernetesConfig, context: Context, is_distributed: bool) -> None:
    """Raises UsageError."""
    flags = context.flags
    if config.spot and config.nonpreemptible:
        raise UsageError("--spot and --nonpreemptible disagree. Drop one.")
    if not is_distributed and (config.kind != "job" or "clean_pod_policy" in flags):
        raise UsageError("--kind and --clean_pod_policy need --distributed torch or tensorflow.")
    if config.export and config.job.names_from_shell:
        name = config.job.names_from_shell[0]
        raise UsageError(f"--export cannot carry --env {name}. Use a --secret.")
    if is_distributed and "warn_signal" in flags:
        raise refuse("--warn_signal", "A distributed job on Kubernetes", "Drop it.")
    if not config.has_init and "warn_signal" in flags:
        raise refuse("--warn_signal", "An --image_tag", "Use --container_image.")
    config.warning.check("warn_signal" in flags, group=None)
    _check_accelerators(config, context)


def _check_accelerators(config: KubernetesConfig, context: Context) -> None:
    tpus = config.resources.tpu_request()
    if not tpus and ("tpu_driver" in context.flags or "nonpreemptible_tpu" in context.flags):
        raise UsageError("--tpu_driver and --nonpreemptible_tpu need a --tpu_spec.")
    gpus = config.resources.gpu_request()
    if gpus and tpus:
        raise UsageError("A node has GPUs or TPUs, not both. Drop one.")
    if gpus and gpus.model and gpus.model not in hardware.GPU_MODELS:
        context.notify(hardware.unknown_gpu(gpus.model))
