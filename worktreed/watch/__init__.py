"""File events, file probes, mounts and the process table."""
