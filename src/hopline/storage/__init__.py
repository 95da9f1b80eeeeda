"""The data folder and the links database: connections, schema and migrations."""
