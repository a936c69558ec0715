"""The laptop's side of `--host`: launches that run on another machine, which ssh reaches.

A launch has one owner, the machine whose supervisor runs it. With `--host` that is the host. It
runs the same Caliban there (`caliban.agent`), with a history of its own, and the laptop's history
mirrors it. "Laptop" means whichever machine the user types on.

    ssh, connection     reach a host, and call its agent
    bootstrap, bundle   install this release of Caliban there, the first time
    wire, protocol      what the two ends say to each other
    backend             stands for the host's backend while the laptop plans, and reads its files
    code_transfer       sends the frozen code that the host lacks
    handover            gives the host its launch and its jobs
    mirror, readings    bring back what has changed, and deliver requests to stop
    balancing           moves queued jobs from busy hosts to idle ones
    outputs, storage    copy a job's files back, and prune them
    importing           learns of launches that other laptops have made

Every request is safe to repeat, and a host that does not answer changes no state.
"""
