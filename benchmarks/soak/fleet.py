"""The processes of a soak, and what can be read off them."""

import os
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

from benchmarks.relay_memory import memory
from benchmarks.soak.endpoint_drills import EndpointProcess
from benchmarks.soak.plan import PATHS, WORKLOAD_TARGET, gateway_config, released_config
from benchmarks.soak.records import Footprint, Run
from tests.release.support.versions import CURRENT, RELEASED
from tests.support.monitoring import Scraped
from tests.support.processes import GatewayProcess, ServerProcess, running
from tests.support.redis_server import RedisServer


class TargetProcess(ServerProcess):
    def __init__(self, name):
        super().__init__()
        self.name = name
        self.journal = self.directory / "journal"

    def command(self):
        return [sys.executable, Path(__file__).with_name("target.py"), self.name, self.port, self.journal]


class Replica(GatewayProcess):
    """Keeps the log of its earlier lives."""

    _earlier = ""

    @property
    def log(self):
        return self._earlier + self.stderr

    def launch(self):
        with suppress(FileNotFoundError):
            self._earlier = self.log
        return super().launch()


class Fleet:
    def __init__(self, issuer_url):
        self.redis = RedisServer()
        self.targets = [TargetProcess(name) for name in (*PATHS, WORKLOAD_TARGET)]
        self.endpoints = [EndpointProcess() for _ in range(3)]
        urls = {target.name: target.url for target in self.targets}
        config = gateway_config(self.redis.url, urls, [each.url for each in self.endpoints], issuer_url)
        self.replicas = [Replica(config, env=CURRENT.variables) for _ in range(3)]
        self.replica_urls = {f"replica {number}": each.url for number, each in enumerate(self.replicas, 1)}
        self.released = RELEASED.gateway(released_config(self.redis.url, urls))
        # The first replica is left alone, so that its footprint tells of the whole run.
        self.steady = self.replicas[0]
        self.victims = {"redis": self.redis, "replica 2": self.replicas[1], "replica 3": self.replicas[2]}
        self.victims |= {f"target {target.name}": target for target in self.targets}

    @contextmanager
    def running(self):
        with running(self.redis, *self.targets, *self.endpoints), running(*self.replicas, self.released):
            yield self

    def footprint(self):
        return Footprint(memory(self.steady.pid, "VmRSS"), len(os.listdir(f"/proc/{self.steady.pid}/fd")))

    def slots(self):
        """The live leases in Redis, by scope."""
        with self.redis.client() as client:
            return {
                key.partition(":slots:")[2]: client.zcount(key, time.time(), "+inf")
                for key in client.keys("*:slots:*")
            }

    def slots_if_reachable(self):
        with suppress(redis.RedisError):
            return self.slots()
        return {}

    def open_work(self):
        """The requests and streams that each replica believes to be open."""
        counts = {}
        for number, replica in enumerate(self.replicas, 1):
            with urllib.request.urlopen(f"{replica.url}/metrics", timeout=10) as page:
                metrics = Scraped(page.read().decode())
            for gauge in ("in_flight_requests", "open_streams"):
                counts[f"{gauge} of replica {number}"] = int(metrics.value(gauge) or 0)
        return counts

    def runs(self):
        lines = (line.split() for target in self.targets for line in target.journal.read_text().splitlines())
        return [Run(mark, float(arrived), *owner) for mark, arrived, *owner in lines]
