VERSION = "0.2.0"
USER_AGENT = f"sidecar/{VERSION}"
