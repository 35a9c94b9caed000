"""What every layer uses: errors, logs, tasks, locks, programs and escaping."""
