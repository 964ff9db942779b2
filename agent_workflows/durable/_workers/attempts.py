"""Runs one delivery for a worker, and prepares what is to be stored of it."""

import hashlib
from typing import NamedTuple

import attrs

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.wire import pack
from agent_workflows._errors import CheckpointSerializationError, WorkflowWarning
from agent_workflows._graph.events import DeliveryRetriedEvent, RequestInfoEvent
from agent_workflows._kernel.deliver import deliver
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.plan import Plan
from agent_workflows._kernel.topology import Node
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._storage import requests
from agent_workflows.durable._storage.deliveries import BROKEN, DONE, Delivery, save_delivery
from agent_workflows.durable._storage.sessions import Session
from agent_workflows.durable._workers import unsaved
from agent_workflows.durable._workers.journal import Journal
from agent_workflows.durable._workers.loaded import LoadedSession

_DIGEST = 16


class Finished(NamedTuple):
    """`events` are those that waited for the delivery to be stored, and `questions` its requests to the caller."""

    outcome: Outcome
    events: list[Tree]
    questions: list[requests.Question]
    shown: bytes


async def run(journal: Journal, loaded: LoadedSession, plan: Plan, node: Node, attempt: int) -> Outcome:
    if attempt > 1:
        retried = DeliveryRetriedEvent(node.id, attempt)
        if node.parents:
            node.mark(retried)
        journal.emit(retried)
    instance = loaded.runtime.instances.get(node)
    executor = instance.executor if instance else getattr(node.binding, "executor_instance", None)
    before = {} if executor is None else unsaved.mark(executor)
    step = Step(loaded.runtime, loaded.snapshot, journal, shared=len(plan.deliveries) > 1, provisional=True)
    step.retrying = journal.session.retrying
    outcome = await deliver(step, node, plan.deliveries[node])
    if executor is not None and outcome.error is None:
        try:
            unsaved.warn_of_changes(executor, before)
        except WorkflowWarning as error:  # the application has made warnings errors
            outcome.error = error
    return outcome


def finish(journal: Journal, outcome: Outcome, shown: bytes) -> Finished:
    """A failed delivery shows its outputs, as it does in process, so a later attempt leaves out those that are equal.

    Its requests could not be answered, and are dropped. An event that cannot be saved fails the delivery.
    """
    earlier = [shown[start : start + _DIGEST] for start in range(0, len(shown), _DIGEST)]
    events: list[Tree] = []
    questions: list[requests.Question] = []
    for event in outcome.held:
        if type(event) is RequestInfoEvent and outcome.error is not None:
            continue
        try:
            tree = journal.codec.event_tree(event)
        except CheckpointSerializationError as error:
            if outcome.error is None:
                error.add_note(f"Raised while delivering to executor {outcome.node.key!r}.")
                outcome.error = error
                return finish(journal, outcome, shown)
            continue
        if event._once and (earlier or outcome.error is not None):
            digest = hashlib.sha256(pack(tree)).digest()[:_DIGEST]
            if digest in earlier:
                earlier.remove(digest)
                continue
            shown += digest
        events.append(tree)
    if outcome.error is None:
        questions = [journal.codec.question(each.shown) for each in outcome.requests if each.carrier is None]
    return Finished(outcome, events, questions, shown)


def store(journal: Journal, loaded: LoadedSession, outcome: Outcome, row: Delivery) -> None:
    """Queue the outcome with its events, for the journal's next write."""
    value = None
    if outcome.error is None:
        try:
            value = journal.codec.dump_outcome(outcome, loaded.snapshot)
        except CheckpointSerializationError as error:
            outcome.error = error
    finished = finish(journal, outcome, row.shown)
    if outcome.error is not None:
        loaded.is_unusable = True
        try:
            value = journal.codec.dump_outcome(outcome, loaded.snapshot)
        except CheckpointSerializationError:
            outcome.error_event = None
            value = journal.codec.dump_outcome(outcome, loaded.snapshot)
    state = DONE if outcome.error is None else BROKEN
    row = attrs.evolve(row, state=state, outcome=value, shown=finished.shown)

    def change(connection: Connection, session: Session) -> None:
        save_delivery(connection, session.key, row)
        requests.ask(connection, session, finished.questions)
        session.crashes = 0

    journal.add(finished.events, change)
