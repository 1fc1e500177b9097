"""The answers of the `db` commands, as documents."""
