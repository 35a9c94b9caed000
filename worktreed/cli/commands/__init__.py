"""Each command's arguments and how its result is shown."""
