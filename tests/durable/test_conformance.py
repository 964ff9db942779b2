import pytest

from agent_workflows import CheckpointManager, InProcessExecution, InProcessExecutionEnvironment, open_environment
from agent_workflows.testing import check_environment


async def test_every_environment_keeps_the_promises(deploy):
    await check_environment(lambda workflows: deploy(*workflows))


@pytest.mark.parametrize("url", ["memory:", "sqlite:///:memory:"])
async def test_the_environments_without_a_file_keep_the_promises(url):
    await check_environment(lambda workflows: open_environment(url, workflows))


class ForgetsOwners(InProcessExecutionEnvironment):
    def for_owner(self, owner):
        return self


class AttachesAtTheStart(InProcessExecutionEnvironment):
    async def attach(self, workflow, session_id):
        return await self.resume_streaming(workflow, (await self.checkpoint_manager.retrieve_index(session_id))[0])


@pytest.mark.parametrize(
    ("broken", "promise"), [(ForgetsOwners, "an owner finds nobody"), (AttachesAtTheStart, "attaching answers")]
)
async def test_a_broken_environment_fails_on_the_promise_that_it_breaks(broken, promise):
    with pytest.raises(AssertionError, match=f"{broken.__name__} breaks the promise that {promise}"):
        await check_environment(lambda workflows: broken().with_checkpointing(CheckpointManager.create_in_memory()))


async def test_an_environment_without_checkpoints_fails():
    with pytest.raises(AssertionError, match="Checkpoints: expected"):
        await check_environment(lambda workflows: InProcessExecution.default)
