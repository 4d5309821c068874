"""What a request costs through the gateway, beside other proxies, in one run: `make bench`."""
