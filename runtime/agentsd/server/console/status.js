// The parts of a status that the fleet and an agent's page both show.

import { age, badge, count, h, short } from "./dom.js";

export const stateBadge = ({ state }) => badge(state, { running: "good", suspended: "warn" }[state] ?? "bad");
export const rebuilds = (agent) => `${agent.rebuild_count}${agent.max_rebuilds === null ? "" : ` of ${agent.max_rebuilds}`}`;

export function drift(agent) {
  return [
    agent.overlay.length ? badge(`drifted: ${count(agent.overlay.length, "change")}`, "agent") : h("span.muted", {}, "as its base"),
    agent.pinned && badge(`pinned to ${short(agent.pinned)}`, "warn"),
    agent.proposals.length > 0 && badge(`${agent.proposals.length} to approve`, "warn"),
  ];
}

// The daily limit that is nearest to being spent.
export function budget(agent) {
  const limits = ["runs", "tool_calls", "tokens"].map((name) => ({ name, ...agent.budget?.[name] })).filter((each) => each.limit != null);
  const share = (each) => (each.limit ? each.used / each.limit : 1);
  const [worst] = limits.sort((a, b) => share(b) - share(a));
  if (!worst) return h("span.muted", {}, "no limit");
  const text = `${worst.used.toLocaleString()} of ${worst.limit.toLocaleString()} ${worst.name.replace("_", " ")}`;
  return share(worst) >= 0.8 ? badge(text, share(worst) >= 1 ? "bad" : "warn") : text;
}

export function troubles(agent) {
  const parts = [...Object.entries(agent.mcp_servers), ...Object.entries(agent.triggers)];
  const { error, suspended } = agent;
  return [
    error && h("div.trouble.bad", {},
      h("strong", {}, "Rejected edit"), ` in ${error.file}${error.line ? `, line ${error.line}` : ""}: ${error.message}`,
      agent.error_line && h("pre", {}, h("span.muted", {}, `${error.line}  `), agent.error_line),
      agent.commit && h("div.muted", {}, `The last good revision, ${short(agent.commit)}, still serves.`)),
    agent.blocked && h("div.trouble.warn", {}, h("strong", {}, "Waiting for git"), `: ${agent.blocked}`),
    suspended && h("div.trouble.warn", {}, h("strong", {}, "Suspended"), ` by ${suspended.by}: ${suspended.reason}`),
    agent.mission?.met && h("div.trouble.warn", {}, h("strong", {}, "Mission met"), `, so its triggers have stopped: ${agent.mission.reason}`),
    Object.entries(agent.nodes ?? {}).map(([node, commit]) =>
      commit !== agent.commit && h(`div.trouble.${commit ? "warn" : "bad"}`, {}, h("strong", {}, node), ` serves ${commit ? short(commit) : "nothing"}`)),
    parts.map(([name, part]) => part.error && h("div.trouble.bad", {}, h("strong", {}, `${name} is down`), `: ${part.error}`)),
  ].flat().filter(Boolean);
}

export function syncLine(sync) {
  if (!sync) return null;
  const behind = sync.attempted !== sync.applied;
  const fetched = sync.last_sync_age === null ? "never fetched" : `fetched ${age(sync.last_sync_age)}`;
  return h(`div.trouble.${sync.error ? "bad" : behind || sync.unpushed ? "warn" : ""}`, {},
    h("strong", {}, `Follows ${sync.branch}`), ` of ${sync.url}: applied ${short(sync.applied)}`,
    behind && `, attempted ${short(sync.attempted)}`, `, ${fetched}`, sync.unpushed > 0 && `, ${count(sync.unpushed, "commit")} unpushed`,
    sync.error && h("div", {}, sync.error));
}
