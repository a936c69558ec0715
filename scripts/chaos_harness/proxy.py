"""A proxy that can cut one client off from a service, without disturbing the service's others.

It can also stand for a slow network, or for one that has gone silent.
"""

import queue
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path


class Proxy:
    """Forwards connections to `target`, which is a Unix socket's path, or a host and a port.

    It listens on a Unix socket at `path`, or else on a free port of the loopback interface. It
    adds `delay` seconds to each round trip.
    """

    def __init__(
        self, target: str | tuple[str, int], path: Path | None = None, delay: float = 0
    ) -> None:
        self.bytes_sent = 0  # By its clients.
        self._target = target
        self._delay = self._usual_delay = delay
        self._is_passing = threading.Event()
        self._is_passing.set()
        self._is_disconnected = False
        self._sockets: set[socket.socket] = set()
        self._listener = socket.socket(socket.AF_UNIX if path else socket.AF_INET)
        self._listener.bind(str(path) if path else ("127.0.0.1", 0))
        self._listener.listen(64)
        self.address = self._listener.getsockname()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @property
    def port(self) -> int:
        return self.address[1]

    def disconnect(self) -> None:
        """Drop every connection, and drop new ones too until `reconnect` is called."""
        self._is_disconnected = True
        for connection in self._sockets.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def hang(self) -> None:
        """Keep every connection open, and pass nothing on until `reconnect` is called."""
        self._is_passing.clear()

    def slow_down(self) -> None:
        """Add half a second to each round trip, until `reconnect` is called."""
        self._delay = self._usual_delay + 0.5

    def reconnect(self) -> None:
        self._delay = self._usual_delay
        self._is_disconnected = False
        self._is_passing.set()

    def close(self) -> None:
        self.disconnect()
        self._is_passing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self) -> None:
        with suppress(OSError):  # This is how `close` ends the loop.
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._forward, args=(client,), daemon=True).start()

    def _forward(self, client: socket.socket) -> None:
        family = socket.AF_INET if isinstance(self._target, tuple) else socket.AF_UNIX
        server = socket.socket(family)
        self._sockets |= {client, server}
        with client, server, suppress(OSError):
            if not self._is_disconnected:
                server.connect(self._target)
                replies = threading.Thread(target=self._copy, args=(server, client), daemon=True)
                replies.start()
                self._copy(client, server, is_counted=True)
                replies.join()
        self._sockets -= {client, server}

    def _copy(
        self, source: socket.socket, destination: socket.socket, is_counted: bool = False
    ) -> None:
        """Another thread sends, so that the delay does not limit how much is on its way."""
        with suppress(OSError):  # A Unix socket has no such option.
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        on_its_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        sender = threading.Thread(target=self._send, args=(on_its_way, destination), daemon=True)
        sender.start()
        with suppress(OSError):
            while data := source.recv(2**16):
                on_its_way.put((time.monotonic() + self._delay / 2, data))
                if is_counted:
                    self.bytes_sent += len(data)
        on_its_way.put((0, b""))
        sender.join()

    def _send(
        self, on_its_way: "queue.SimpleQueue[tuple[float, bytes]]", destination: socket.socket
    ) -> None:
        """Each item is the time at which to send some bytes. No bytes means the end."""
        with suppress(OSError):
            while True:
                due, data = on_its_way.get()
                time.sleep(max(0, due - time.monotonic()))
                self._is_passing.wait()
                if not data:
                    break
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_WR)
