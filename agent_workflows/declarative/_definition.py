"""Reads a file into a tree of actions, with every formula compiled and every mistake reported."""

import hashlib
import json
import re

import attrs

from agent_workflows.declarative._actions import (
    agent,
    conversations,
    dialogue,
    flow,
    parsing,
    tables,
    tools,
    variables,
    web,
)
from agent_workflows.declarative._actions.base import Action, Block
from agent_workflows.declarative._errors import DeclarativeWorkflowError, Place, suggestion
from agent_workflows.declarative._expressions import ALIASES, LIMITS, PlacedFormula
from agent_workflows.declarative._fields import Fields, Findings
from agent_workflows.declarative._options import DeclarativeWorkflowOptions
from agent_workflows.declarative._settings import Settings
from agent_workflows.declarative._visit import SYSTEM_VARIABLES
from agent_workflows.declarative._yaml import Source, content_of, parse, read_text

MAX_ACTIONS = 2000
MAX_ID_LENGTH = 256
_MISTAKES_SHOWN = 20

_ACTIONS: list[type[Action]] = [
    variables.SetVariable,
    variables.SetTextVariable,
    variables.SetMultipleVariables,
    variables.ResetVariable,
    variables.ClearAllVariables,
    parsing.ParseValue,
    tables.EditTable,
    tables.EditTableV2,
    flow.ConditionGroup,
    flow.Foreach,
    flow.BreakLoop,
    flow.ContinueLoop,
    flow.GotoAction,
    flow.EndDialog,
    flow.EndConversation,
    flow.CancelDialog,
    flow.CancelAllDialogs,
    dialogue.SendActivity,
    dialogue.Question,
    dialogue.RequestExternalInput,
    agent.InvokeAzureAgent,
    tools.InvokeFunctionTool,
    tools.InvokeMcpTool,
    web.HttpRequestAction,
    conversations.CreateConversation,
    conversations.AddConversationMessage,
    conversations.CopyConversationMessages,
    conversations.RetrieveConversationMessage,
    conversations.RetrieveConversationMessages,
]
_KINDS: dict[str, type[Action]] = {each.__name__: each for each in _ACTIONS} | {
    "SendMessage": dialogue.SendActivity,
    "EndWorkflow": flow.EndDialog,
    "CancelWorkflow": flow.CancelAllDialogs,
}
_KINDS_OF_OTHER_DIALECT = {"If": "ConditionGroup", "Switch": "ConditionGroup", "SetValue": "SetVariable"}
_FIRST_VARIABLE = re.compile(r"(\w+)\.(\w+)")
_SETTING = re.compile(r"\bEnv\s*\.\s*(?:'([^']+)'|(\w+))")


@attrs.frozen
class Definition:
    trigger_id: str
    place: Place
    name: str
    description: str | None
    body: Block
    actions: dict[str, Action]
    settings: Settings
    digest: str


def root_id(trigger_id: str) -> str:
    return f"{trigger_id}_Root"


def read_definition(source: Source, options: DeclarativeWorkflowOptions, *, to_run: bool) -> Definition:
    file, text = read_text(source)
    tree = parse(text, file)
    reader = _Reader(Settings(options))
    top = Fields(tree, file, reader.findings, "the workflow")
    if not top.has("trigger"):
        top.refuse_dialect("actions", "Put the actions under 'trigger'.", "A top-level 'actions'")
    top.refuse_dialect("inputs", "The input is System.LastMessage.Text.")
    reader.raise_mistakes()
    top.kind(["Workflow", "AdaptiveDialog"])
    top.take("maxTurns")
    name, description = top.word("name"), top.word("description")
    trigger = top.section("trigger", required=True)
    trigger.kind(["OnConversationStart"])
    trigger_id = reader.claim_id(trigger, None)
    reader.lines_by_id[root_id(trigger_id)] = trigger.place.line
    body = Block(trigger.sections("actions", required=True))
    reader.read_block(body, trigger_id)
    top.finish()
    reader.check_jumps()
    reader.compile_formulas(options)
    if name is not None and len(name) > MAX_ID_LENGTH:
        top.report("name", f"A name has {MAX_ID_LENGTH} characters at most.")
    if to_run:
        reader.findings.mistakes += reader.findings.lacks
    reader.raise_mistakes()
    digest = hashlib.sha256(json.dumps(content_of(tree)).encode()).hexdigest()
    return Definition(
        trigger_id, trigger.place, name or trigger_id, description, body, reader.actions, reader.settings, digest
    )


class _Reader:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.findings = Findings()
        self.actions: dict[str, Action] = {}
        self.lines_by_id: dict[str, int | None] = {}
        self._count = 0
        # An action that cannot be read may assign variables and hold other actions, which would then seem unknown.
        self._is_whole = True

    def claim_id(self, fields: Fields, default: str | None) -> str:
        given = fields.word("id", required=default is None)
        id = default or "" if given is None else given
        if given is not None and not (0 < len(given) <= MAX_ID_LENGTH and given.isprintable()):
            fields.report("id", f"An id must be 1 to {MAX_ID_LENGTH} printable characters.")
            return ""
        if id and id in self.lines_by_id:
            fields.report("id", f"The id {id!r} is already taken, on line {self.lines_by_id[id]}.")
        self.lines_by_id.setdefault(id, fields.place_of("id").line)
        return id

    def read_block(self, block: Block, parent_id: str, condition_number: int | None = None) -> None:
        for fields in block.items:
            self._count += 1
            if self._count > MAX_ACTIONS:
                raise Place(fields.place.file, fields.place.line).mistake(
                    f"The file has more than {MAX_ACTIONS:,} actions, the limit."
                )
            fields.identify(None, "an action")
            id = self.claim_id(fields, None if condition_number is None else f"{parent_id}_Items{condition_number}")
            fields.identify(id or None, "an action")
            kind = self._kind(fields) if condition_number is None else flow.ConditionItem
            if kind is None:
                self._is_whole = False
                continue
            fields.identify(id or None, kind.__name__)
            action = self.actions[id] = kind(id, parent_id, fields, self.settings)
            block.actions.append(action)
            for number, inner in enumerate(action.blocks):
                is_condition = kind is flow.ConditionGroup and inner is not action.blocks[-1]
                self.read_block(inner, id, number if is_condition else None)

    def _kind(self, fields: Fields) -> type[Action] | None:
        if fields.has("kind") and (written := fields.word("kind")) in _KINDS_OF_OTHER_DIALECT:
            fields.refuse_dialect("kind", f"Use {_KINDS_OF_OTHER_DIALECT[written]}.", f"The kind {written!r}")
            return None
        return _KINDS.get(fields.kind(_KINDS) or "")

    def check_jumps(self) -> None:
        for action in self.actions.values():
            if isinstance(action, flow.GotoAction) and self._is_whole and action.target_id not in (None, *self.actions):
                advice = suggestion(str(action.target_id), self.actions) if self._is_worth_advice() else ""
                problem = f"There is no action {action.target_id!r:.80} to go to.{advice}"
                self.findings.mistakes.append(action.target_place.mistake(problem))

    def compile_formulas(self, options: DeclarativeWorkflowOptions) -> None:
        if not self._is_whole:
            return
        formulas = self.findings.formulas
        named = {quoted or bare for each in formulas for quoted, bare in _SETTING.findall(each.source)}
        self.settings.expose(named)
        scopes = {"Local": set(), "Global": set(), "System": set(SYSTEM_VARIABLES), "Env": named}
        for scope, name in self.findings.assigned:
            scopes[scope].add(name)
        for text, place in self.findings.unquoted:
            found = _FIRST_VARIABLE.match(text)
            if found and (found[1] == "Env" or found[2] in scopes.get(ALIASES.get(found[1], found[1]), ())):
                problem = f"{text!r:.80} begins with a variable. Put '=' before a formula, or quotes around text."
                self.findings.mistakes.append(place.mistake(problem))
        limits = attrs.evolve(
            LIMITS,
            length=options.maximum_expression_length or LIMITS.length,
            call_depth=options.maximum_call_depth or LIMITS.call_depth,
        )
        headers = {
            id(field.expression): name for action in self.actions.values() for name, field in action.headers.items()
        }
        for formula in formulas:
            if not self._is_worth_advice():
                return
            try:
                formula.compile(scopes, limits)
                self._guard_secrets(formula, headers.get(id(formula)))
            except DeclarativeWorkflowError as error:
                self.findings.mistakes.append(error)

    def _guard_secrets(self, formula: PlacedFormula, header: str | None) -> None:
        for name in sorted(name for scope, name in formula.reads() if scope == "Env"):
            if header is not None:
                self.settings.note_header(header, name)
                formula.reads_secret = True
            elif self.settings.is_secret(name):
                raise formula.place.mistake(
                    f"Env.{name} is a secret, which only 'headers' may read. In {formula.field!r} it could be saved."
                )

    def _is_worth_advice(self) -> bool:
        """Looking for near names is slow, and a mistake past these is not shown."""
        return len(self.findings.mistakes) <= _MISTAKES_SHOWN

    def raise_mistakes(self) -> None:
        if not self.findings.mistakes:
            return
        mistakes = sorted(self.findings.mistakes[: _MISTAKES_SHOWN + 1], key=lambda each: each.line or 0)
        lines = list(dict.fromkeys(map(str, mistakes)))
        mistakes[0].args = (
            "\n".join([*lines[:_MISTAKES_SHOWN], *["There are more."] * (len(lines) > _MISTAKES_SHOWN)]),
        )
        raise mistakes[0]
