// What is wrong with an agent, and how urgently it needs a person.

import { get } from "../api.js";
import { count, h, href, link, short, when } from "./dom.js";
import { callout } from "./parts.js";
import { nearestLimit } from "./status.js";

// Gives each status a `failing`, if the agent's turns keep failing.
export async function withFailures(statuses) {
  const failing = await get("api/failing");
  const byAgent = new Map(failing.map((each) => [each.agent, each]));
  return statuses.map((agent) => ({ ...agent, failing: byAgent.get(agent.name) }));
}

const partsThatAreDown = (agent) =>
  [...Object.entries(agent.mcp_servers), ...Object.entries(agent.triggers)].filter(([, part]) => part.error);

export function isBroken(agent) {
  if (agent.installing) return false;
  if (agent.state === "failed" || agent.error || agent.failing) return true;
  const lacksNode = Object.values(agent.nodes ?? {}).includes(null);
  return lacksNode || partsThatAreDown(agent).length > 0 || Object.keys(agent.stuck_calls).length > 0;
}

export function waitsForPerson(agent) {
  const hasRequests = agent.proposals.length + agent.calls.length > 0;
  const isHeldUp = Boolean(agent.blocked || agent.held || agent.rollout?.inconclusive);
  const isOutdated = agent.restart_needed.length + agent.rotation_errors.length > 0;
  return hasRequests || isHeldUp || isOutdated || nearestLimit(agent)?.share >= 1;
}

// 0 for an agent that needs nobody. One that is merely suspended must never come before one that is broken.
export function urgency(agent) {
  if (isBroken(agent)) return 3;
  if (waitsForPerson(agent)) return 2;
  return agent.state === "running" ? 0 : 1;
}

export function troubles(agent) {
  const { suspended, mission } = agent;
  const toRollout = link(href("agents", agent.name, "rollout"), "See the rollout");
  return [
    agent.error && !agent.installing && rejectedEdit(agent),
    agent.failing && failingTurns(agent),
    agent.blocked && callout("warn", "Waiting for git", `: ${agent.blocked}`),
    suspended && callout("warn", "Suspended", ` by ${suspended.by}`, suspended.reason && `: ${suspended.reason}`),
    mission?.met && callout("warn", "Mission met", `, so its triggers have stopped: ${mission.reason}`),
    agent.held && callout("warn", "An edit is held back", ", since its rollout was aborted. ", toRollout),
    agent.rollout?.inconclusive && callout("warn", "The rollout has no verdict", " and is overdue. ", toRollout),
    Object.entries(agent.nodes ?? {}).map(([node, commit]) => commit !== agent.commit && nodeDiffers(node, commit)),
    partsThatAreDown(agent).map(([name, part]) => callout("bad", `${name} is down`, `: ${part.error}`)),
    agent.worker?.last_failure &&
      callout("warn", `Its Python has failed ${count(agent.worker.failures, "time")}`, `: ${agent.worker.last_failure}`),
    Object.entries(agent.stuck_calls).map(([tool, calls]) =>
      callout("bad", `${tool} is stuck`, ` in ${count(calls, "call")}`)),
    Object.entries(agent.model_errors).map(([model, error]) =>
      callout("warn", `The model ${model} is down`, `, and is left alone for a while: ${error}`)),
    agent.rotation_errors.map((error) => callout("warn", "It keeps its old values", `: ${error}`)),
    agent.restart_needed.map((file) => callout("warn", "Restart needed", `: ${file} has changed since it was loaded`)),
  ].flat().filter(Boolean);
}

const nodeDiffers = (node, commit) =>
  callout(commit ? "warn" : "bad", node, ` serves ${commit ? short(commit) : "nothing"}`);

function rejectedEdit({ error, error_line: text, commit }) {
  return callout("bad", "Rejected edit",
    ` in ${error.file}${error.line ? `, line ${error.line}` : ""}: ${error.message}`,
    text && h("pre", {}, h("span.muted", {}, `${error.line}  `), text),
    commit && h("div.muted", {}, `The last good revision, ${short(commit)}, still serves.`));
}

function failingTurns({ failing, commit, rollout, held }) {
  const hasChanged = !rollout && !held && failing.commit !== commit;
  const turns = failing.turns === 1 ? "turn" : count(failing.turns, "turn");
  return callout("bad", `Its last ${turns} failed`,
    `: ${failing.error}`,
    h("div.muted", {},
      "The latest was at ", when(failing.time), ". ",
      hasChanged && "Its configuration has changed since. ",
      "This goes once it answers."));
}
