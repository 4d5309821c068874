"""What `helm test` runs: the configuration is valid, and the Service answers. Usage: URL [--as-admin]"""

import os
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener


def get(path: str, headers: dict[str, str]) -> None:
    url = sys.argv[1] + path
    try:
        # A proxy that is set for reaching targets does not lead to the Service.
        with build_opener(ProxyHandler({})).open(Request(url, headers=headers), timeout=10) as reply:
            print(f"GET {url}: {reply.read().decode()}")
    except OSError as error:
        sys.exit(f"GET {url}: {error}")


# Running gateways hide a bad configuration, because they keep serving the last good one.
if subprocess.run([sys.executable, "-m", "sidecar", "validate"]).returncode:
    sys.exit("Running gateways keep their old configuration, and a new pod would not start.")
get("/readyz", {})
if "--as-admin" in sys.argv:
    get("/v1/mcp/servers", {"x-api-key": os.environ["SIDECAR_ADMIN_KEY"].strip()})
