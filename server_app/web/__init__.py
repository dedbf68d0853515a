"""The HTTP API and the console: two thin adapters over the request API, in one web server."""
