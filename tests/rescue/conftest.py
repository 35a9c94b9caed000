import pytest


@pytest.fixture
def settle(box, repo, client):
    """With an agent in the checkout. Returns once the daemon has taken its snapshot."""
    box.stand_in(repo)
    client.precheck(repo)

    def settle():
        client.call("daemon.settle")

    settle()
    return settle
