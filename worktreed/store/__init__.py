"""What worktreed remembers: the registry, owners, port leases and the journal."""
