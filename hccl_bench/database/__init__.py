"""Filing rows in the communication database, and the commands of `db`."""
