// The parts of a status that the fleet and an agent's page both show.

import { age, badge, commitLink, count, h, href, link, short } from "./dom.js";
import { callout } from "./parts.js";

export function stateBadge({ state, failing, installing }) {
  if (installing) return badge("installing", "warn");
  if (state === "running" && failing) return badge("failing", "bad");
  return badge(state, { running: "good", suspended: "warn" }[state] ?? "bad");
}

export function serving({ name, commit, rollout, held }) {
  if (rollout) return [commitLink(name, rollout.stable), " and ", commitLink(name, rollout.candidate)];
  if (held) return commitLink(name, held.stable);
  return commit ? commitLink(name, commit) : "nothing";
}

export const isAtRebuildCap = (agent) => Boolean(agent.max_rebuilds) && agent.rebuild_count >= agent.max_rebuilds;

export function rebuilds({ rebuild_count: made, max_rebuilds: cap }) {
  if (cap === null) return String(made);
  return made > cap ? `${made}, past the cap of ${cap}` : `${made} of ${cap}`;
}

export function drift(agent) {
  const waiting = agent.proposals.length + agent.calls.length;
  const rolloutLink = (text, tone) => link(href("agents", agent.name, "rollout"), badge(text, tone));
  return [
    agent.overlay.length
      ? badge(`drifted: ${count(agent.overlay.length, "change")}`, "agent")
      : h("span.muted", {}, "as its base "),
    agent.rollout && rolloutLink(`rolling out to ${agent.rollout.percent}%`, "person"),
    agent.held && rolloutLink("edit held back", "warn"),
    agent.pinned && badge(`pinned to ${short(agent.pinned)}`, "warn"),
    waiting > 0 && link(href("waiting"), badge(`${waiting} to approve`, "warn")),
  ];
}

// The daily limit that is nearest to being spent, with the `share` that is used.
export function nearestLimit(agent) {
  return ["runs", "tool_calls", "tokens", "cost"]
    .map((name) => ({ name, ...agent.budget?.[name] }))
    .filter((each) => each.limit != null)
    .map((each) => ({ ...each, share: each.limit ? each.used / each.limit : 1 }))
    .sort((a, b) => b.share - a.share)[0];
}

export function budget(agent) {
  const nearest = nearestLimit(agent);
  if (!nearest) return h("span.muted", {}, "no limit");
  const unit = { tool_calls: "tool calls", cost: "in cost" }[nearest.name] ?? nearest.name;
  const text = `${nearest.used.toLocaleString()} of ${nearest.limit.toLocaleString()} ${unit}`;
  return nearest.share >= 0.8 ? badge(text, nearest.share >= 1 ? "bad" : "warn") : text;
}

export function syncLine(sync) {
  if (!sync) return null;
  const isBehind = sync.attempted !== sync.applied;
  const calmTone = isBehind || sync.unpushed ? "warn" : "";
  return callout(sync.error ? "bad" : calmTone, `Follows ${sync.branch}`,
    ` of ${sync.url}: applied ${short(sync.applied)}`,
    isBehind && `, attempted ${short(sync.attempted)}`,
    sync.last_sync_age === null ? ", never fetched" : `, fetched ${age(sync.last_sync_age)}`,
    sync.unpushed > 0 && `, ${count(sync.unpushed, "commit")} unpushed`,
    sync.error && h("div", {}, sync.error));
}
