"""The method table: typed params, results and errors."""
