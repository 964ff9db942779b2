"""A dry run gates a deploy, so it also names the sessions that no migration is going to look at."""

import attrs

from agent_workflows import RequestPort
from tests.engine.parts import line, mapping
from tests.migration.parts import built, second, tagging
from tests.migration.test_durable import approve, first, opened, pause
from tests.migration.test_losses import ask
from tests.sessions.parts import at_rest


async def rehearse(url, builder):
    async with opened(url, builder, worker=False) as environment:
        results = await environment.migrate(built(builder), dry_run=True, all_owners=True)
    return {(each.owner, each.session_id): str(each.error) for each in results}


async def test_a_forgotten_version_is_named_for_each_unfinished_session(url):
    await pause(url, "s", "cancelled")
    await pause(url, "waiting", owner="other")
    async with opened(url, first) as environment:
        await environment.cancel("cancelled")
        await approve(environment, first)
        await at_rest(environment, "s")
    assert await rehearse(url, first) == {}
    errors = await rehearse(url, lambda: line(mapping("start"), ask("approval"), tagging("pay")))
    assert list(errors) == [("other", "waiting")]
    assert "with_version(2).with_migration(1, renamed={'ask': 'approval'})" in errors["other", "waiting"]


async def test_a_forgotten_upgrade_is_named(url):
    old, new = attrs.make_class("Claim", ["cents"]), attrs.make_class("Claim", ["cents", "currency"])

    def asking(claim):
        return lambda: line(RequestPort.create(claim, bool, "ask"))

    async with opened(url, asking(old)) as environment:
        await (await environment.run(built(asking(old)), old(7), "s")).aclose()
    assert "new field 'currency'" in (await rehearse(url, asking(new)))[None, "s"]


async def test_a_session_that_is_newer_than_the_code_is_named(url):
    async with opened(url, lambda: second(first()), worker=False) as environment:
        await environment.submit(built(lambda: second(first())), "s", messages=[7])
    assert "version 2 of its workflow, and this is version 1" in (await rehearse(url, first))[None, "s"]
