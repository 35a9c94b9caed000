import pytest


@pytest.fixture
def on_terminal(box, client):
    """Run a command line as if stdout were a terminal of this width, and return one stream."""

    def run(cwd, *argv, columns=80, stream="stdout", **env):
        invocation = {"cwd": cwd, "env": {**box.env, **env}, "terminal": True, "columns": columns}
        return client.call("cli.run", argv=argv, **invocation)[stream]

    return run
