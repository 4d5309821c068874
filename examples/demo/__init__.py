"""`make demo`: real clients through the gateway, scene by scene."""
