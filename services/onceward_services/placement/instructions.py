"""How a round takes what is on `control`."""

from onceward_schemas.control import Command
from onceward_schemas.event import ControlSeen, TopicFault
from onceward_schemas.message import Millis
from onceward_services.book.alerts import TOPIC_FAULT_MS
from onceward_services.book.receive import obey
from onceward_services.placement.round import Round
from onceward_services.runtime.control import Instruction


def take_instruction(step: Round, born: Millis | None, instruction: Instruction) -> None:
    offset, _, item = instruction
    for account in _accounts_for(step, instruction):
        book, desk = step.book(account), step.desks.get(account)
        if born is not None and born not in book.control_births:
            step.record(account, [ControlSeen(born=born)])
        if book.has_obeyed(born, offset):
            continue
        if isinstance(item, TopicFault):
            step.tell_fault(account, item)
        else:
            now = step.now(account)
            step.record(account, obey(book, item, offset, now, desk.broker_behind_ms if desk else 0))


def _accounts_for(step: Round, instruction: Instruction) -> list[str]:
    match instruction.item:
        case TopicFault(holds=holds):
            # The topic is read from its start by every new owner, and for every new account.
            return list(step.desks) if holds or step.wall_ms < instruction.appended_at + TOPIC_FAULT_MS else []
        case Command(verb="abandon", account=str(account)):
            return [account] if account in step.desks or step.has_book(account) else []
        case command:
            return [name for name, desk in step.desks.items() if command.is_for(name, desk.line.account.venue)]
