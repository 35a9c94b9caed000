"""This package declares the API's methods, with their typed params and results."""
