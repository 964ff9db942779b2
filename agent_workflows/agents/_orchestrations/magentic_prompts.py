"""What a Magentic manager is asked."""

import re
from collections.abc import Mapping
from typing import ClassVar

import attrs


class MagenticDefaultPrompts:
    """The built-in templates. An override may use the placeholders of the template that it replaces."""

    task_ledger_facts_prompt: ClassVar[str] = (
        "You lead a team that has been given this task:\n\n{task}\n\n"
        "Before anyone starts, take stock. Write four short lists, and no plan yet:\n"
        "Known: what the task itself states.\n"
        "To find: what must be looked up, and where.\n"
        "To work out: what must be calculated or reasoned.\n"
        "Assumed: what you believe but have not checked."
    )
    task_ledger_facts_update_prompt: ClassVar[str] = (
        "The task is still open:\n\n{task}\n\nThese were your notes on it:\n\n{old_facts}\n\n"
        "Write them again under the same headings. Add what has been learned, and question each assumption."
    )
    task_ledger_plan_prompt: ClassVar[str] = (
        "This is your team:\n\n{team}\n\n"
        "From your notes, write a plan of a few numbered steps, and say who does each. Leave out whoever is not needed."
    )
    task_ledger_plan_update_prompt: ClassVar[str] = (
        "The plan has to change. Say in a sentence what was wrong with it, and follow any feedback from the review. "
        "Then write a new plan of a few numbered steps for this team:\n\n{team}"
    )
    task_ledger_full_prompt: ClassVar[str] = "Task:\n{task}\n\nTeam:\n{team}\n\nNotes:\n{facts}\n\nPlan:\n{plan}"
    progress_ledger_prompt: ClassVar[str] = (
        "Judge how the work stands, and decide on the next step.\n\nTask:\n{task}\n\nTeam:\n{team}\n\n"
        "Answer each of these, with a reason:\n{questions}\n\n"
        "Reply with one JSON object of this form, and nothing else:\n{schema}"
    )
    final_answer_prompt: ClassVar[str] = (
        "The team has stopped working on this task:\n\n{task}\n\n"
        "From what was said above, write the answer for the person who set it. Say so if a part is left undone."
    )


@attrs.frozen(kw_only=True)
class MagenticPromptOverrides:
    """Templates in place of `MagenticDefaultPrompts`. Braces that are not a placeholder need no escaping."""

    task_ledger_facts_prompt: str | None = None
    task_ledger_facts_update_prompt: str | None = None
    task_ledger_plan_prompt: str | None = None
    task_ledger_plan_update_prompt: str | None = None
    task_ledger_full_prompt: str | None = None
    progress_ledger_prompt: str | None = None
    final_answer_prompt: str | None = None


def render(name: str, overrides: MagenticPromptOverrides, language: str | None, values: Mapping[str, str]) -> str:
    template = getattr(overrides, name) or getattr(MagenticDefaultPrompts, name)
    # In one pass, so that braces in a user's or a model's text stay text.
    text = re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), template)
    if language is None or name == "task_ledger_full_prompt":
        return text
    if name == "progress_ledger_prompt":
        return f"{text}\n\nWrite the reasons and the instruction in {language}. Keep keys and names as they are."
    return f"{text}\n\nWrite all of your reply in {language}."
