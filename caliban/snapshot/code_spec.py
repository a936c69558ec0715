"""What a launch ran: its program, its frozen code and its environment."""

from collections.abc import Mapping
from typing import Any

from caliban.config.typed import Config
from caliban.snapshot.program import Program


class CodeSpec(Config):
    """The history stores this as a launch's container spec, with these fields as the keys."""

    project: str = ""  # The folder that the jobs were launched from.
    module: str = ""  # The script, as the user typed it.
    command: tuple[str, ...] = ()
    file: str | None = None
    sweep_file: str | None = None  # Relative to the project.
    code: str | None = None  # The digest of the snapshot.
    subfolder: str = ""  # With `--root`, the project's path within the snapshot.
    data: Mapping[str, str] | None = None  # The fingerprint of each path of `--data`.
    # The same for each path among the outputs that the arguments name as an input. See `inputs`.
    inputs: Mapping[str, str] | None = None
    work_dir: str | None = None
    git: Mapping[str, Any] | None = None
    # What `Backend.prepare` returned. None until it has been called.
    environment: Mapping[str, Any] | None = None
    # The variables of `--env K=V`. An experiment is identified by its container spec and its
    # arguments, so jobs with other variables are other experiments.
    env: Mapping[str, str] | None = None

    def to_mapping(self) -> dict[str, Any]:
        """Newer keys are left out if empty, so the spec equals one that release 1.0 stored."""
        stored = super().to_mapping()
        for key in ("env", "subfolder", "data", "inputs"):
            if not stored[key]:
                del stored[key]
        return stored

    @property
    def fingerprints(self) -> dict[str, str]:
        """Those of all that jobs read from the live project, as far as that is known."""
        return {**(self.inputs or {}), **(self.data or {})}

    @property
    def script(self) -> str:
        """The file that it runs, however that was spelt; or else the program's name."""
        return self.file or self.module

    @property
    def program(self) -> Program:
        return Program(
            module=self.module, command=list(self.command), file=self.file, subfolder=self.subfolder
        )

    @property
    def image(self) -> str | None:
        return (self.environment or {}).get("image")

    @property
    def package_versions(self) -> dict[str, str | None]:
        """The versions that jobs had of each package, and of Python under the name `python`."""
        environment = self.environment or {}
        return {"python": environment.get("python"), **environment.get("packages", {})}
