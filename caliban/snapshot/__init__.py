"""Freezes a project's code, and gives each job its own copy of it.

A sweep can wait in a queue for days while its author goes on editing. So a launch first takes a
*snapshot* of the project, and its jobs run in copies of that. It takes three steps:

1. `scan` walks the project and chooses a `PathAction` for each path: code is frozen, data and
   credentials are linked, and output folders start empty. It asks `ignores` (with `git`) what the
   user has excluded, and `kinds` what a path looks like.
2. `store` saves each frozen file's content under its SHA-256, and a `manifest` that lists every
   path. The manifest's own SHA-256 names the snapshot, so unchanged code is stored only once.
3. `workdir` fills a job's working folder from the manifest. When the job ends, it removes all that
   the job left untouched, and what remains is the job's output.

Three more modules describe how the code is run. `program` turns the script's name into a command,
`probe` asks the jobs' Python what it has installed, and `code_spec` is a launch's record of it all.

Others keep a job apart from the live project. `managers` (with `manager_calls`) chooses the
environment that uv, Poetry or pixi is to use, `repositories` gives each job its own `.git`, and
`inputs` (with `arguments`) finds the checkpoints that a job must have copies of. `fingerprints` and
`linked_writes` notice changes to what is not frozen.

Throughout the package, `project` is an absolute path with its symbolic links resolved, and other
paths are relative to it. With `--root` a folder above it, the `root`, is frozen, and the paths in
scans and manifests are relative to that. The project is always passed in, and is never taken from
the process's working folder. Nothing here knows of the history or of platforms.
"""
