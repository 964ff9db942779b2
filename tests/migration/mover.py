"""Moves a session, and dies after a number of writes: `python -m tests.migration.mover SOURCE TARGET WRITES`."""

import os
import sys

import anyio

from agent_workflows import open_environment


async def move(source_url, target_url, writes, die):
    left = int(writes)

    def dying(write):
        async def write_and_perhaps_die(*arguments, **options):
            nonlocal left
            result = await write(*arguments, **options)
            if (left := left - 1) == 0:
                die()
            return result

        return write_and_perhaps_die

    async with open_environment(source_url, []) as source, open_environment(target_url, []) as target:
        for database in (source._deployment.database, target._deployment.database):
            database.write = dying(database.write)
        await source.for_owner("owner-a").move_session("s", target)


if __name__ == "__main__":
    anyio.run(move, *sys.argv[1:], lambda: os._exit(9))
