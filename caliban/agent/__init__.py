"""The host's side of `--host`: the process that a laptop starts through ssh, and talks to.

It lives as long as its connection, and nothing listens on a port. The launches that it takes are
ordinary launches of this machine, in a history that is kept for that laptop alone. There, each job
has the id that it has on the laptop.

    server          reads requests, and answers each with one of the modules below
    launching       prepares launches, takes their jobs, and gives queued jobs up
    reports         says what has changed about jobs and their metrics, and carries out stops
    job_files       reads logs and outputs
    upkeep          describes and checks the host, and deletes what is no longer needed

`planning` turns the laptop's launch into one that runs here. It gets what jobs need on a machine
that has only Python from `project`, `data`, `environments`, `login` and `logout`.

Its files are in Caliban's home there:

    hosted/runtimes/RELEASE/            Caliban itself. See `caliban.hosts.bootstrap`.
    hosted/histories/NAME/history.db    One laptop's history.
    hosted/projects/NAME/PROJECT/       See `project`. With `--work_dir`, this is in that folder.
"""
