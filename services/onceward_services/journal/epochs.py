"""Which records of the journal count. An owner that has been replaced may go on writing for a while."""

from onceward_schemas.event import JournalRecord, Owner


def judge(record: JournalRecord, offset: int, epoch: int | None) -> tuple[bool, int | None]:
    """Whether the record counts, and the epoch after it.

    An `owner` mark starts an epoch, which is the mark's own offset. Any other record counts only if it bears that.
    """
    if isinstance(record.mark, Owner):
        return True, offset
    return record.epoch == epoch, epoch


def judge_midway(record: JournalRecord, offset: int, epoch: int) -> tuple[bool, int]:
    """For a reader that may have begun after the last mark. It goes by the newest epoch that it has seen."""
    counts, after = judge(record, offset, max(epoch, record.epoch or 0))
    return counts, after or 0
