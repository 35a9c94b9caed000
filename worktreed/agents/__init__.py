"""Who is where: the known agents, their processes, sessions and claims, and owners."""
