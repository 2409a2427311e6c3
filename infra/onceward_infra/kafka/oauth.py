"""Tokens for SASL OAUTHBEARER: from an OIDC provider by client credentials, or signed for Amazon MSK's IAM."""

import asyncio
import time
from functools import cache
from http import HTTPStatus
from urllib.parse import quote_plus

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from onceward_infra.errors import Refusal
from onceward_infra.secrets import kafka_password
from onceward_infra.settings import Kafka

ASK_WITHIN_S = 5
RENEW_AFTER = 0.5
"""The part of a token's life after which a new connection gets a new one."""
ASSUMED_LIFE_S = 60


class TokenRefused(KafkaConnectionError):  # type: ignore[misc]
    """At start-up this ends the service. Later it counts as an outage, as a wrong password does."""


class _Provider(AbstractTokenProvider):  # type: ignore[misc]
    """One token serves all of a process's connections, on whichever thread."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka, self._token, self._renew_at = kafka, "", 0.0

    async def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            self._token, life_s = await self._fetch()
            self._renew_at = time.monotonic() + life_s * RENEW_AFTER
        return self._token

    def extensions(self) -> dict[str, str]:
        return dict(extension.split("=", 1) for extension in self._kafka.sasl_extensions)

    async def _fetch(self) -> tuple[str, float]:
        """A token, and the seconds for which it is good."""
        raise NotImplementedError


class _Oidc(_Provider):
    async def _fetch(self) -> tuple[str, float]:
        import aiohttp  # Too slow to import for every `onceward send`.

        kafka = self._kafka
        assert kafka.sasl_token_url and kafka.sasl_username
        form = {"grant_type": "client_credentials"} | ({"scope": kafka.sasl_scope} if kafka.sasl_scope else {})
        login = aiohttp.encode_basic_auth(quote_plus(kafka.sasl_username), quote_plus(kafka_password(kafka)))
        options = {"headers": {"Authorization": login}, "timeout": aiohttp.ClientTimeout(total=ASK_WITHIN_S)}
        try:
            async with aiohttp.request("POST", kafka.sasl_token_url, data=form, allow_redirects=False, **options) as r:  # type: ignore[arg-type]
                if r.status >= HTTPStatus.INTERNAL_SERVER_ERROR or r.status == HTTPStatus.TOO_MANY_REQUESTS:
                    raise KafkaConnectionError(f"kafka.sasl_token_url answered {r.status}")
                if r.status != HTTPStatus.OK:
                    raise TokenRefused(
                        f"kafka.sasl_token_url answered {r.status} for the client {kafka.sasl_username!r}"
                    )
                answer = await r.json(content_type=None)
                return str(answer["access_token"]), float(answer.get("expires_in", ASSUMED_LIFE_S))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise KafkaConnectionError(f"kafka.sasl_token_url did not answer ({type(error).__name__})") from None
        except (ValueError, KeyError, TypeError):
            raise TokenRefused("the answer of kafka.sasl_token_url has no access_token") from None


class _MskIam(_Provider):
    def __init__(self, kafka: Kafka) -> None:
        super().__init__(kafka)
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise Refusal("kafka.sasl_aws_region needs AWS's signer. Install onceward with the extra `msk`.") from None
        self._sign = MSKAuthTokenProvider.generate_auth_token

    async def _fetch(self) -> tuple[str, float]:
        try:
            token, expires_at_ms = await asyncio.to_thread(self._sign, self._kafka.sasl_aws_region)
        except Exception as error:
            raise TokenRefused(f"no AWS credentials could be used to sign one ({type(error).__name__})") from None
        return token, expires_at_ms / 1000 - time.time()


@cache
def token_provider(kafka: Kafka) -> AbstractTokenProvider:
    if kafka.sasl_aws_region:
        return _MskIam(kafka)
    kafka_password(kafka)  # So that a missing secret is refused now, and not in the middle of a handshake.
    return _Oidc(kafka)
