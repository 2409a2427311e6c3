"""How a batch takes what is on `control`."""

from onceward_schemas.control import Command
from onceward_schemas.event import ControlSeen, TopicFault
from onceward_schemas.message import Millis
from onceward_services.book.decide.alerts import TOPIC_FAULT_MS
from onceward_services.book.decide.commands import obey
from onceward_services.journal.control import Instruction
from onceward_services.placement.batch import Batch


def take_instruction(batch: Batch, born: Millis | None, instruction: Instruction) -> None:
    offset, _, item = instruction
    for account in _accounts_for(batch, instruction):
        book, context = batch.book(account), batch.contexts.get(account)
        if born is not None and born not in book.control_births:
            batch.record(account, [ControlSeen(born=born)])
        if book.has_obeyed(born, offset):
            continue
        if isinstance(item, TopicFault):
            batch.tell_fault(account, item)
        else:
            now = batch.now(account)
            batch.record(account, obey(book, item, offset, now, context.broker_behind_ms if context else 0))


def _accounts_for(batch: Batch, instruction: Instruction) -> list[str]:
    match instruction.item:
        case TopicFault(holds=holds):
            # The topic is read from its start by every new owner, and for every new account.
            return list(batch.contexts) if holds or batch.wall_ms < instruction.appended_at + TOPIC_FAULT_MS else []
        case Command(verb="abandon", account=str(account)):
            return [account] if account in batch.contexts or batch.has_book(account) else []
        case command:
            return [
                name for name, context in batch.contexts.items() if command.is_for(name, context.session.account.venue)
            ]
