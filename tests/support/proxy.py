"""A TCP proxy on loopback that can drop a reply or pause traffic."""

import select
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port  # for new connections
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.forwarding_enabled = threading.Event()
        self.forwarding_enabled.set()
        self.connections = self.dropped_count = 0
        self.first_bytes = b""
        self._drop_rules = []
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def drop_reply_to(self, marker, on_drop=lambda: None):
        """Delivers the next request that contains `marker`. On its reply, calls `on_drop` and disconnects."""
        self._drop_rules.append((marker, on_drop))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.forwarding_enabled.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._forward_traffic, args=(client,), daemon=True).start()

    def _forward_traffic(self, client):
        on_drop = None
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.target_port)) as server:
            for endpoint in (client, server):
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                self.forwarding_enabled.wait()
                if source is client:
                    self.first_bytes = self.first_bytes or data
                    on_drop = on_drop or self._pop_drop_callback(data)
                    server.sendall(data)
                elif on_drop:
                    self.dropped_count += 1
                    on_drop()
                    return
                else:
                    client.sendall(data)

    def _pop_drop_callback(self, data):
        """Returns the `on_drop` callback if `data` matches the first drop rule, and otherwise None."""
        with suppress(IndexError):
            if self._drop_rules[0][0] in data:
                return self._drop_rules.pop(0)[1]
        return None
