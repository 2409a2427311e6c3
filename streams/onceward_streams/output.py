"""What a decision asks to be published."""

from typing import NamedTuple

from onceward_schemas.message import Message
from onceward_schemas.topics import Topic


class Output(NamedTuple):
    topic: Topic
    partition: int
    key: str | None
    message: Message
