import pytest

from tests.services.tools.drill.account import Account


@pytest.fixture
def ann():
    return Account()
