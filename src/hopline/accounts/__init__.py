"""Users, roles, keys, sign-ins and the audit log."""
