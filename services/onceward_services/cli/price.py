"""`onceward price`"""

import asyncio
from decimal import Decimal
from typing import Annotated, cast

import aiohttp
import typer

from onceward_infra.config import load_settings
from onceward_infra.egress import ResolvedEgress, read_egresses
from onceward_infra.errors import Refusal
from onceward_infra.ports import base_url_of
from onceward_schemas.message import plain
from onceward_schemas.symbols import symbol_key
from onceward_schemas.values import shown
from onceward_services.cli.operating import read_as
from onceward_services.cli.terminal import DEFAULT_CONFIG, Config, say
from onceward_services.paper.client import PaperClient, PaperError
from onceward_services.venues.transport.connections import NotConnected, session_options
from onceward_services.venues.transport.redaction import redacted_text


def command(
    symbol: Annotated[str, typer.Argument(metavar="SYMBOL", help="Such as BTCUSDT.")],
    price: Annotated[str | None, typer.Argument(metavar="[PRICE]", help="Move it here. Absent: only show it.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Orders on the way there fill, and stops fire. It reaches only the venue of the config's paper accounts."""
    settings = load_settings(config)
    key = symbol_key(str(read_as("symbol", symbol, "SYMBOL")))
    wanted = None if price is None else cast(Decimal, read_as("price", price, "PRICE"))
    account = next((account for account in settings.accounts.values() if account.venue == "paper"), None)
    if account is None:
        raise Refusal(f'{config} has no account with venue = "paper".')
    url = str(base_url_of(account, settings))
    egress = read_egresses(settings)[account.egress] if account.egress else None
    try:
        say(f"{key} is at {plain(asyncio.run(_price(url, egress, key, wanted)))} on paper.")
    except NotConnected as error:
        raise Refusal(str(error)) from None
    except (aiohttp.ClientError, TimeoutError):
        raise Refusal(f"The paper venue does not answer at {url}. Run `onceward up`.") from None
    except PaperError as error:
        said = redacted_text(str(error), egress.secrets) if egress else error  # It may be a proxy's page.
        raise Refusal(f"The paper venue refused: {said}") from None


async def _price(url: str, egress: ResolvedEgress | None, key: str, wanted: Decimal | None) -> Decimal:
    async with PaperClient(url, **(session_options(egress) if egress else {})) as paper:
        prices = await paper.prices()
        if key not in prices:
            raise Refusal(f"The paper venue has no market {shown(key)}. It has {', '.join(prices)}.")
        if wanted is None:
            return prices[key]
        await paper.set_price(key, wanted)
        return (await paper.prices())[key]
