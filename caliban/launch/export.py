"""`--export`: writes a plan's manifests to files, for another tool to submit.

Nothing is recorded in the history.
"""

import json
from pathlib import Path

from caliban.launch import start
from caliban.launch.plan import Plan
from caliban.platform.api import JobRef
from caliban.runtime.paths import JobPaths
from caliban.store.history import History


def write(history: History, plan: Plan, target: Path) -> list[Path]:
    """With several jobs, each file's name is that of `target` with a number added."""
    store = start.create_snapshot_store(history, plan.config.code.work_dir)
    with store.lock():
        environment = start.prepare(history, plan, store).code.environment or {}
    token = start.new_token()
    paths = []
    for number, (point, spec) in enumerate(plan.render(plan.points)):
        folder = Path(token, str(number))
        job = JobRef(
            id=number,
            name=f"caliban-{token}-{number}",
            xgroup=plan.xgroup,
            attempt=1,
            spec=spec,
            environment=environment,
            snapshot=None,
            folder=folder,
            output_dir=JobPaths(folder).outputs,
            grace=0,
            extra_variables=point.inputs.variables,
        )
        path = target.with_stem(f"{target.stem}_{number}") if len(plan.points) > 1 else target
        as_text = _as_json if path.suffix == ".json" else _as_yaml
        path.write_text(as_text(plan.backend.export(job)), encoding="utf-8")
        paths.append(path)
    return paths


def _as_json(manifest: object) -> str:
    return json.dumps(manifest, indent=2) + "\n"


def _as_yaml(manifest: object) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        """Quotes more than it must, since readers of YAML disagree on what 1e-3 or `y` is."""

    def represent_text(dumper: Dumper, text: str) -> yaml.ScalarNode:
        is_plain_word = len(text) > 1 and text[0].isalpha()
        style = None if is_plain_word else '"'
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent_text)
    # The trip through JSON leaves only plain types, and no shared objects to become anchors.
    return yaml.dump(json.loads(json.dumps(manifest)), Dumper=Dumper, sort_keys=False)
