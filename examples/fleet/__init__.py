"""A fleet that stays running, to look at in a browser. Start it with `make demo-fleet`."""
