"""What the tests of operations share: HTTP calls, certificates, and a balancer that can fail."""

import http.client
import json
import random
import socket
import threading
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import trustme
from prometheus_client.parser import text_string_to_metric_families

RPC = "/fourfold.v1.MetricsService/"


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage

    @property
    def json(self):
        return json.loads(self.text)


def fetch(url, body=None, headers=None, context=None):
    """A GET, or with a body a POST of JSON."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = http.client.HTTPSConnection(parts.netloc, timeout=30, context=context)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    body = json.dumps(body) if isinstance(body, dict) else body
    headers = {"Content-Type": "application/json", **(headers or {})}
    with closing(connection):
        connection.request("GET" if body is None else "POST", parts.path, body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.read().decode(errors="replace"), response.headers)


class Scrape:
    def __init__(self, server, headers=None):
        answer = fetch(f"{server.http_url}/metrics", headers=headers)
        assert answer.status == 200, answer.text
        self.text = answer.text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]
        identities = {(s.name, *sorted(s.labels.items())) for s in self.samples}
        assert len(identities) == len(self.samples), "a series is there twice"

    def find(self, name=None, /, **labels):
        return [
            sample
            for sample in self.samples
            if (name is None or sample.name == f"fourfold_{name}")
            and labels.items() <= sample.labels.items()
        ]

    def value(self, name, /, **labels):
        (sample,) = self.find(name, **labels)
        return sample.value


class Authority:
    """A certificate authority whose files are in a folder."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder, self._ca, self.path = folder, trustme.CA(), folder / "ca.crt"
        self._ca.cert_pem.write_to_path(self.path)

    def issue(self, stem, *names):
        """The paths of a new certificate and of its key."""
        issued = self._ca.issue_cert(*names)
        cert, key = self._folder / f"{stem}.crt", self._folder / f"{stem}.key"
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        return cert, key


class Balancer:
    """Like a Kubernetes Service: one loopback port, whose each connection goes to some replica."""

    def __init__(self, addresses, seed=0):
        self.ready = list(addresses)
        self.losing_answers = False
        self.bytes_lost = 0
        self._random = random.Random(seed)
        self._links = {}  # Both sockets of a connection, to the replica's address.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def in_use(self):
        return sorted(set(self._links.copy().values()))

    def cut(self, address=None):
        for link, replica in self._links.copy().items():
            if address in (None, replica):
                self._end(link)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._join(self._listener.accept()[0])

    def _join(self, caller):
        address = self._random.choice(self.ready.copy())
        try:
            replica = socket.create_connection(tuple(address.split(":")))
        except OSError:
            caller.close()
            return
        link = caller, replica
        self._links[link] = address
        for end in link:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, sink in (link, link[::-1]):
            threading.Thread(target=self._pump, args=(link, source, sink), daemon=True).start()

    def _pump(self, link, source, sink):
        losing = False  # Once some bytes are lost, those after them would make no sense.
        with source, suppress(OSError):
            try:
                while data := source.recv(1 << 16):
                    if losing := losing or (self.losing_answers and source is link[1]):
                        self.bytes_lost += len(data)
                    else:
                        sink.sendall(data)
            finally:
                self._end(link)

    def _end(self, link):
        self._links.pop(link, None)
        for end in link:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
