"""A real Prometheus that scrapes several times a second."""

import json
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tests.deploy.support.programs import program
from tests.support.processes import ServerProcess


class Prometheus(ServerProcess):
    """`fleets` has the addresses to scrape, by namespace and job."""

    def __init__(self, fleets):
        self._program = program("prometheus")
        super().__init__()
        groups = [
            {"targets": addresses, "labels": {"namespace": namespace, "job": job}}
            for (namespace, job), addresses in fleets.items()
        ]
        scraping = {"job_name": "all", "scrape_interval": "500ms", "static_configs": groups}
        (self.directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scraping]}))

    def command(self):
        return [
            self._program,
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.address}",
        ]

    def is_ready(self):
        return "Server is ready to receive web requests" in self.stderr

    def query(self, expression, time=""):
        """The result as (labels, value) pairs."""
        form = urlencode({"query": expression, "time": time}).encode()
        with build_opener(ProxyHandler({})).open(f"{self.url}/api/v1/query", form, timeout=30) as reply:
            return [(each["metric"], float(each["value"][1])) for each in json.load(reply)["data"]["result"]]
