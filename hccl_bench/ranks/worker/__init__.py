"""The rank's side of a measurement: commands, buffers, the check, timers and backends."""
