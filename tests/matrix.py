"""Thins the product of event loops, environments and a test's own cases.

By default every test runs on both loops and on every environment, and every case runs, but not in every combination:

- A case runs on one loop. The loops take turns, so that each meets every value of every parameter where it can.
- On an environment that needs a server, a test runs only `CASES_ON_A_SERVER` of its cases.

`--matrix=swapped` gives each case the other loop, and `--matrix=full` runs every combination.
"""

import zlib
from collections import Counter, defaultdict

import pytest

from tests.environments import ON_A_SERVER

LOOPS = ["asyncio", "trio"]
LOOP_PARAMETERS = ["anyio_backend", "loop"]  # The second is for a test that runs its loop in another process.
CASES_ON_A_SERVER = 2


def pytest_addoption(parser):
    parser.addoption("--matrix", choices=["paired", "swapped", "full"], default="paired", help="see tests/matrix.py")
    parser.addoption("--pgbouncer", action="store_true", help="reach the postgres environment through a PgBouncer")


def pytest_configure(config):
    config.addinivalue_line("markers", "either_loop: the event loop plays no part, so one is enough")
    config.addinivalue_line("markers", "every_case: each case is a behaviour of its own, so servers run them all")


@pytest.hookimpl(trylast=True)  # after -k and -m, which so never lose what they ask for
def pytest_collection_modifyitems(config, items):
    if (matrix := config.getoption("--matrix")) == "full":
        return
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for name, its_items in tests.items():
        turn = zlib.crc32(name.encode())
        kept.update(_paired(_sampled(_cases(its_items), turn), turn, swapped=matrix == "swapped"))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _loop_parameter(item):
    return next((name for name in LOOP_PARAMETERS if _parameters(item).get(name) in LOOPS), None)


def _cases(items):
    """Each case's items, one for each loop, by its other parameters. Those need not be hashable."""
    cases = defaultdict(list)
    for item in items:
        parameters = dict(_parameters(item))
        parameters.pop(_loop_parameter(item), None)
        cases[tuple((name, each if type(each) is str else id(each)) for name, each in parameters.items())].append(item)
    return cases


def _sampled(cases, turn):
    dropped = set()
    for server in ON_A_SERVER:
        there = [case for case in cases if any(value == server for _, value in case)]
        if len(there) > CASES_ON_A_SERVER and not cases[there[0]][0].get_closest_marker("every_case"):
            stride = len(there) // CASES_ON_A_SERVER
            dropped |= set(there) - set(there[turn % stride :: stride][:CASES_ON_A_SERVER])
    return {case: items for case, items in cases.items() if case not in dropped}


def _paired(cases, turn, swapped):
    lead = Counter()  # how many more times a parameter's value has had the first loop than the second
    for case, items in cases.items():
        is_on_each_loop = [_parameters(item).get(_loop_parameter(item)) for item in items] == LOOPS
        if not is_on_each_loop or (len(cases) == 1 and not items[0].get_closest_marker("either_loop")):
            yield from items
            continue
        balance = sum(lead[parameter] for parameter in case) or lead["all"]
        loop = balance > 0 if balance else turn % 2
        for parameter in (*case, "all"):
            lead[parameter] += -1 if loop else 1
        yield items[loop ^ swapped]
