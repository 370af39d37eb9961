import os
from types import SimpleNamespace

import pytest

from testkit.broker import HOW_TO_GET_ONE, broker_class
from testkit.trial import Trial


def new_broker(**options):
    kind = broker_class()
    if kind is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(HOW_TO_GET_ONE)
    return kind(**options)


@pytest.fixture(scope="session")
def broker():
    """A real broker, shared by the tests. EDDYLINE_TEST_BROKERS names one that is already running."""
    if address := os.environ.get("EDDYLINE_TEST_BROKERS"):
        yield SimpleNamespace(address=address)
        return
    with new_broker() as running:
        yield running


@pytest.fixture(scope="module")
def own_broker():
    """A real broker that a test may kill, with a listener for TLS, SCRAM and permissions."""
    with new_broker(secure=True) as running:
        yield running


@pytest.fixture
def trial(broker, tmp_path):
    """A group and topics of the test's own on the shared broker."""
    with Trial(broker.address, tmp_path) as running:
        yield running
        running.print_logs()  # pytest shows them only on a failure
