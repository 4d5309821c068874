"""What can be checked of the compose example without a container engine."""

import shutil
import sys

import aiohttp
import yaml

from sidecar.config import from_mapping
from tests.deploy.support.programs import run
from tests.support import rpc
from tests.support.processes import CHECKOUT, GatewayProcess, ServerProcess, running

EXAMPLE = CHECKOUT / "examples/compose"
SERVICES = yaml.safe_load((EXAMPLE / "compose.yaml").read_text())["services"]


def mounted(service, path):
    """The file of the checkout that a service sees at `path`."""
    for volume in SERVICES[service]["volumes"]:
        source, destination, _ = volume.split(":")
        if f"{path}/".startswith(f"{destination}/"):
            return EXAMPLE / f"{source}{path.removeprefix(destination)}"
    raise AssertionError(f"{service} has nothing mounted at {path}")


def gateway_config():
    return yaml.safe_load(mounted("gateway-1", SERVICES["gateway-1"]["command"][-1]).read_text())


class Weather(ServerProcess):
    def __init__(self):
        script = mounted("weather", f"{SERVICES['weather']['working_dir']}/mcp_server.py")
        super().__init__({"PYTHONPATH": str(script.parent)})

    def command(self):
        [code] = SERVICES["weather"]["command"]
        return [sys.executable, "-c", code.replace("8101", str(self.port)).replace("0.0.0.0", "127.0.0.1")]


async def test_the_documented_call_works_with_the_example_configuration_and_server():
    config = gateway_config()
    weather = Weather()
    server = config["mcpServers"]["weather"]
    server["url"] = server["url"].replace("weather:8101", weather.address)
    headers = {"Authorization": "Bearer demo-key", "Accept": "application/json, text/event-stream"}
    with running(weather, GatewayProcess(config | {"redis": None, "metrics": None})) as (_, gateway):
        async with aiohttp.ClientSession(gateway.url, headers=headers) as http:
            reply = await http.post("/mcp/weather", json=rpc.call("forecast", {"city": "Oslo"}))
            assert "snow" in await reply.text()


def test_prometheus_loads_the_alerts_and_scrapes_each_gateway(tmp_path):
    for name in ("prometheus.yml", "alerts.yaml"):
        shutil.copy(mounted("prometheus", f"/etc/prometheus/{name}"), tmp_path / name)
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml").stdout

    [job] = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    config = from_mapping(gateway_config()).config
    assert config.redis.address.host in SERVICES
    gateways = [f"{name}:{config.metrics.listen.port}" for name in SERVICES if name.startswith("gateway")]
    assert job["static_configs"][0]["targets"] == gateways


def test_grafana_is_pointed_at_the_dashboards_and_at_prometheus():
    def provisioned(path):
        return yaml.safe_load(mounted("grafana", f"/etc/grafana/provisioning/{path}").read_text())

    [provider] = provisioned("dashboards/sidecar.yaml")["providers"]
    assert mounted("grafana", provider["options"]["path"]).resolve() == CHECKOUT / "grafana/dashboards"
    assert mounted(
        "grafana", SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    ).is_file()
    [source] = provisioned("datasources/prometheus.yaml")["datasources"]
    assert source["url"] == "http://prometheus:9090"


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
