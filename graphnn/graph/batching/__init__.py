"""Many graphs as one."""
