"""`--export`: a plan's manifests as files, for another tool to submit. Nothing is recorded."""

import json
from collections.abc import Iterator
from pathlib import Path

from caliban.launch import start
from caliban.launch.plan import Plan
from caliban.platform.api import JobRef
from caliban.store.history import History


def write(history: History, plan: Plan) -> Iterator[Path]:
    vault = start.open_vault(history, plan.options["work_dir"])
    with vault.open():
        environment = start.prepare(plan, vault).container_spec["environment"]
    named, token = Path(plan.options["export"]), start.new_token()
    for number, (_, spec) in enumerate(plan.render(plan.points)):
        folder = Path(token, str(number))
        name = f"caliban-{token}-{number}"
        job = JobRef(
            number, name, plan.xgroup, 1, spec, environment, None, folder, folder / "outputs", 0
        )
        path = named.with_stem(f"{named.stem}_{number}") if len(plan.points) > 1 else named
        path.write_text(_as_text(plan.backend.export(job), path.suffix), encoding="utf-8")
        yield path


def _as_text(manifest: object, suffix: str) -> str:
    if suffix == ".json":
        return json.dumps(manifest, indent=2) + "\n"
    import yaml

    class Dumper(yaml.SafeDumper):
        """Quotes more than it must, since readers of YAML disagree on what 1e-3 or `y` is."""

    Dumper.add_representer(
        str, lambda it, text: it.represent_scalar("tag:yaml.org,2002:str", text, _style(text))
    )
    return yaml.dump(json.loads(json.dumps(manifest)), Dumper=Dumper, sort_keys=False)


def _style(text: str) -> str | None:
    return None if len(text) > 1 and text[0].isalpha() else '"'
