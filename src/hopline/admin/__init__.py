"""The admin port: the REST API."""
