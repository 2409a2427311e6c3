"""The one error that ends a command with a line of text instead of a traceback."""


class Refusal(Exception):
    """Something that the user can put right. The message names the cause, and says what to do."""


def lost_offset(topic: str, partition: int, offset: int) -> Refusal:
    return Refusal(
        f"Offset {offset} of partition {partition} of `{topic}` is gone, so records were deleted before they were "
        'read. See "Lost offsets" in docs/guides/recovery.md.'
    )


def lost_journal(what_happened: str) -> Refusal:
    advice = 'See "Lost offsets" in docs/guides/recovery.md.'
    return Refusal(f"{what_happened} Without the journal an order could be sent twice. {advice}")
