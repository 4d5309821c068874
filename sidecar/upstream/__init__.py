"""The gateway's HTTP client: connections, pools, proxies and read timeouts."""
