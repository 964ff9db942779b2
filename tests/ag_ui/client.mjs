// The official client, driven by the tests. Each input line is a list of runs to make at once, and gets one line back.
import { AsyncLocalStorage } from "node:async_hooks";
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const problemsOfRun = new AsyncLocalStorage();
const stray = [];
console.warn = (...words) => (problemsOfRun.getStore() ?? stray).push(`warning: ${words.join(" ")}`);
console.error = () => {}; // what it logs here it also throws

async function run({ url, threadId, headers, messages, state, pending, params, when }) {
  const agent = new HttpAgent({ url, threadId, headers, initialMessages: messages, initialState: state });
  agent.pendingInterrupts = pending;
  const events = [];
  const problems = [];
  const onEvent = ({ event }) => {
    events.push(event);
    if (when && Object.entries(when.event).every(([key, value]) => event[key] === value)) {
      if (when.touch) writeFileSync(when.touch, "");
      if (when.leave) agent.abortRun();
    }
  };
  await problemsOfRun.run(problems, () =>
    agent.runAgent(params, { onEvent }).catch((error) => problems.push(`error: ${error.message}`)),
  );
  problems.push(...stray.splice(0));
  return { events, problems, messages: agent.messages, state: agent.state, pending: agent.pendingInterrupts };
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await Promise.all(JSON.parse(line).map(run))));
}
