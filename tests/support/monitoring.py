"""Reading a gateway as its operator does: the metrics and the admin API."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.gateway import BOB

# Pass as `bob=ADMIN` when starting the gateway.
ADMIN = {"admin": True}


class Scraped:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))

    def samples(self, name, **labels):
        """The series of `sidecar_<name>` that have at least these labels."""
        return [
            sample
            for family in self.families
            for sample in family.samples
            if sample.name == f"sidecar_{name}" and labels.items() <= sample.labels.items()
        ]

    def value(self, name, **labels):
        """Their sum, or None if there is no such series."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def by(self, label, name, **labels):
        """Their sums, for each value of one label."""
        values = {sample.labels[label] for sample in self.samples(name, **labels)}
        return {value: self.value(name, **labels, **{label: value}) for value in values}


async def scrape(gateway):
    reply = await gateway.get("/metrics", key=None)
    assert reply.status == 200
    return Scraped(reply.body.decode())


async def admin_page(gateway, page):
    reply = await gateway.get(f"/admin/api/{page}", key=BOB)
    assert reply.status == 200
    return reply.json


async def admin_entry(gateway, name="search"):
    page = await admin_page(gateway, "targets")
    (entry,) = [entry for entry in page["mcpServers"] + page["agents"] if entry["name"] == name]
    return entry


async def health_of(gateway, name="search"):
    return (await admin_entry(gateway, name))["health"]


async def breaker_of(gateway, name="search"):
    return (await admin_entry(gateway, name))["breaker"]["state"]
