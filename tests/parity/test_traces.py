import anyio
import pytest

from tests.parity.compare import check
from tests.parity.graphs import Stage
from tests.parity.modes import MODES
from tests.parity.player import Player


async def replay(trace, kind, directory, request):
    stage = Stage(trace)
    with anyio.fail_after(120):  # only a hang gets here
        async with kind(stage, directory, request) as mode:
            return mode, await Player(stage, mode).play(trace["actions"])


@pytest.mark.every_case
@pytest.mark.parametrize("mode", MODES)
async def test_a_replay_gives_what_dotnet_recorded(trace, mode, tmp_path, request):
    if reason := MODES[mode].cannot_apply(trace):
        pytest.skip(reason)
    check(trace, *await replay(trace, MODES[mode], tmp_path, request))
