import pytest

from tests.services.drill.account import Account


@pytest.fixture
def ann():
    return Account()
