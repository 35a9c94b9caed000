"""From argv to an API call to text."""
