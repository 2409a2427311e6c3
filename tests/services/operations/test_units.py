"""No quantity is put into words but by `onceward_schemas.units`."""

import ast
import re
from decimal import Decimal
from pathlib import Path

import pytest

import onceward_services
from onceward_schemas.units import Unit
from onceward_schemas.venue import Market

ROOT = Path(onceward_services.__file__).parent
WORDED = ("book", "operations", "cli", "gateway/model", "placement", "reconciler", "runtime")

NO_QUANTITY = re.compile(
    r"(^|_)(price|stop|mark|limit|liquidation|tick|percent|leverage|notional|equity|pnl|fees)$|^level\.value$"
)
"""The names of what `plain` may be given anywhere: prices, money and ratios."""
ALSO_NO_QUANTITY = {
    "book/decide/checks.py": {"at"},  # A price.
    "book/decide/margin.py": {"most"},  # A leverage.
    "book/decide/chaining.py": {"position"},  # A strategy's own count, which is no account's.
    "book/results.py": {"value"},  # Any field of a result, to be stored.
    "cli/pnl.py": {"amount"},  # Money.
    "operations/certify/readiness.py": {"most"},  # Money.
    "operations/certify/trials.py": {"paid"},  # A fee.
    "operations/certify/venue_trials.py": {"_under_band"},  # A price.
    "cli/price.py": {"_price"},
    "operations/views/sentences.py": {"event.step.before", "event.step.after", "fee.amount", "event.amount"},
    "operations/views/wording.py": {"number"},  # A signal's own fields, by their names.
}
QUANTITY = re.compile(r"(^|[._])(quantity|filled|presumed|dust|remaining|resting|entered|committed)$|^lot\.open$")
WRAPPERS = ("abs", "rounded", "asyncio.run", "str")


def name_of(node):
    match node:
        case ast.BoolOp(values=[first, *_]) | ast.Await(value=first):
            return name_of(first)
        case ast.Call(func=function, args=arguments):
            return name_of(arguments[0] if ast.unparse(function) in WRAPPERS else function)
    return ast.unparse(node)


def bare_quantities(source, allowed=()):
    """A number that is not known to be something else counts as one."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name(id="plain"), args=[number]):
                name = name_of(number)
                if name not in allowed and not any(map(NO_QUANTITY.search, (name, name.rpartition(".")[2]))):
                    yield name
            case ast.FormattedValue(value=value) if "." in (name := name_of(value)) or name == "quantity":
                if QUANTITY.search(name):
                    yield name


def test_no_source_prints_a_quantity_without_its_unit():
    paths = (path.relative_to(ROOT).as_posix() for folder in WORDED for path in (ROOT / folder).rglob("*.py"))
    found = [
        f"{path}: {name}"
        for path in paths
        for name in bare_quantities((ROOT / path).read_text(), ALSO_NO_QUANTITY.get(path, ()))
    ]
    assert found == [], "Write these with Unit.size, or name them for what they are."


@pytest.mark.parametrize("slip", ["plain(lot.open)", "plain(abs(a - b))", "plain(left)", "f'{report.filled:f}'"])
def test_a_slip_is_caught(slip):
    assert list(bare_quantities(slip))


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"symbol": "BTC/USDT:USDT", "quote": "USDT", "contract_size": "0.01"}, "0.05 BTC"),
        ({"symbol": "BTC/USD:BTC", "quote": "USD", "contract_size": 100, "inverse": True}, "500 USD"),
        ({"symbol": "EUR/USD", "quote": "USD"}, "5 EUR"),
    ],
)
def test_five_contracts_in_words(terms, words):
    assert Unit.of(Market(key="", id="", step=1, tick=1, **terms)).size(Decimal(5)) == words
