"""Links and domains in an SQL database."""
