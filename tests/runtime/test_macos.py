"""Two ways in which macOS differs, each reproduced here by a stand-in."""

import os
import socket
from unittest import mock

import psutil

from caliban.runtime import processes
from caliban.runtime.shim_pool import ShimPool


def test_a_process_keeps_its_identity_when_the_clock_is_set(monkeypatch):
    monkeypatch.setattr(processes, "_boot_id", lambda: None)
    identity = processes.identify(os.getpid())
    create_time = psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: create_time(process) + 60)
    assert processes.is_alive(identity)


def test_a_descriptor_is_sent_apart_from_a_request_that_would_overfill_the_socket(monkeypatch):
    request = mock.Mock(**{"encode.return_value": b"x" * 20_000})
    ours, shims = socket.socketpair()
    monkeypatch.setattr(ShimPool, "_start_shim", lambda pool: ours)
    with ours, shims, mock.patch.object(socket, "send_fds", wraps=socket.send_fds) as send_fds:
        ShimPool().run(request, journal_descriptor=ours.fileno())
        ours.shutdown(socket.SHUT_WR)
        assert b"".join(iter(lambda: shims.recv(2**16), b"")) == request.encode()
    assert send_fds.call_args.args[1] == [b"x"]
