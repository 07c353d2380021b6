// Every agent, with those that need a person first. The search and the filter are kept in the address.

import { keepViewState, viewState } from "../address.js";
import { get } from "../api.js";
import { button } from "../parts/actions.js";
import { badge, count, empty, fill, h, href, link, section, short, when } from "../parts/dom.js";
import { callout, listEnd, tableHead, tableRow } from "../parts/parts.js";
import { budget, drift, rebuilds, serving, stateBadge, syncLine } from "../parts/status.js";
import { isBroken, troubles, urgency, waitsForPerson, withFailures } from "../parts/troubles.js";
import { can } from "../session.js";

const PAGE = 100;
const COLUMNS = ["Agent", "State", "Serving", "Configuration", "Rebuilds", "Budget today"];
const FILTERS = {
  all: { label: "All", matches: () => true, hasIgnoredFiles: true },
  attention: { label: "Need attention", matches: (agent) => urgency(agent) > 0, hasIgnoredFiles: true },
  broken: { label: "Broken", matches: isBroken, hasIgnoredFiles: true },
  waiting: { label: "Held up", matches: waitsForPerson },
  suspended: { label: "Suspended", matches: (agent) => agent.state === "suspended" },
  rollout: { label: "Rolling out", matches: (agent) => Boolean(agent.rollout) },
  drifted: { label: "Drifted", matches: (agent) => agent.overlay.length > 0 },
  running: { label: "Running", matches: (agent) => agent.state === "running" },
};
const NO_AGENTS =
  "There are no agents yet. Save a file such as my-bot.yaml in the agents directory, and it appears here.";

const wordsOf = (name) => name.toLowerCase().split(/[\s._-]+/).filter(Boolean);

export function fleet() {
  const kept = viewState();
  let filter = Object.hasOwn(FILTERS, kept.get("state")) ? kept.get("state") : "all";
  let shown = Math.max(Number(kept.get("shown")) || 0, PAGE);
  let agents = [];
  let ignored = [];

  const summary = h("p.muted");
  const sync = h("div");
  const filters = h("div.filters", { role: "group", "aria-label": "Filter by state" });
  const list = h("div");
  const nodes = h("div");
  const search = h("input", {
    type: "search",
    value: kept.get("q"),
    placeholder: "Find an agent  ( / )",
    "aria-label": "Find an agent",
    oninput: () => choose(filter, PAGE),
  });

  function choose(newFilter, rows) {
    filter = newFilter;
    shown = rows;
    keepViewState({ q: search.value, state: filter !== "all" && filter, shown: shown > PAGE && shown });
    draw();
  }

  function matching(key, words = []) {
    const { matches, hasIgnoredFiles } = FILTERS[key];
    const hasWords = (name) => words.every((word) => name.toLowerCase().includes(word));
    const files = hasIgnoredFiles ? ignored.filter(({ file }) => hasWords(file)) : [];
    return [...files, ...agents.filter((agent) => matches(agent) && hasWords(agent.name))];
  }

  function filterButton(key, size) {
    const attributes = { type: "button", "data-key": key, "aria-pressed": String(key === filter) };
    const label = `${FILTERS[key].label} ${size.toLocaleString()}`;
    return (size > 0 || key === filter) && h("button", { ...attributes, onclick: () => choose(key, PAGE) }, label);
  }

  function draw() {
    const sizes = Object.fromEntries(Object.keys(FILTERS).map((key) => [key, matching(key).length]));
    const attention = `${sizes.attention || "none"} in need of attention`;
    const files = ignored.length ? ` and ${count(ignored.length, "ignored file")}` : "";
    summary.textContent = `${count(agents.length, "agent")}${files}, ${attention}, ${sizes.drifted || "none"} drifted`;
    fill(sync, agents[0]?.sync, syncLine);
    fill(filters, [sizes, filter], () => Object.entries(sizes).map(([key, size]) => filterButton(key, size)));

    const words = wordsOf(search.value);
    const isExact = ({ name = "" }) => wordsOf(name).join() === words.join();
    const found = matching(filter, words).sort((a, b) => (words.length ? isExact(b) - isExact(a) : 0));
    const page = found.slice(0, shown).map((each) => ({ ...each, sync: null })); // Its age would redraw every row.
    fill(list, [page, found.length, sizes.all, filter], () => {
      if (!sizes.all) return empty(NO_AGENTS);
      if (!found.length) return empty(filter === "all" ? "No agent has that in its name." : "No agent matches.");
      return [
        h("table.fleet", {}, tableHead(COLUMNS), page.map((each) => (each.file ? ignoredRow(each) : agentRow(each)))),
        listEnd(page.length, found.length, "rows", button("Show more", () => choose(filter, shown + PAGE))),
      ];
    });
  }

  return {
    element: h("div", {}, h("h1", {}, "Agents"), summary, sync, h("div.toolbar", {}, filters, search), list, nodes),
    async refresh() {
      // A directory that can't be read shows on each agent, and must not hide the fleet.
      const files = can("GET /api/ignored") ? get("api/ignored").catch(() => ignored) : [];
      agents = (await withFailures(await get("api/agents"))).sort((a, b) => urgency(b) - urgency(a));
      ignored = await files;
      draw();
      if (agents[0]?.nodes && can("GET /api/nodes")) fill(nodes, await get("api/nodes"), nodesSection);
    },
  };
}

const rowWithProblems = (title, cells, problems) =>
  h("tbody", {},
    tableRow(COLUMNS, title, cells),
    problems.length > 0 && h("tr", {}, h("td.wide", { colspan: COLUMNS.length }, problems)));

function agentRow(agent) {
  const cells = [stateBadge(agent), serving(agent), drift(agent), rebuilds(agent), budget(agent)];
  return rowWithProblems(link(href("agents", agent.name), agent.name), cells, troubles(agent));
}

function ignoredRow({ file, reason }) {
  const problem = callout("bad", "Rename this file", ` to make it an agent: ${reason}`);
  return rowWithProblems(file, [badge("ignored", "bad"), "nothing", null, null, null], [problem]);
}

// The nodes of a cluster.

const NODE_COLUMNS = ["Node", "Commit", "Agents", "Started", "Last seen"];
const SILENT_SECONDS = 3;

const nodesSection = (nodes) => section("Nodes", h("table.fleet", {}, tableHead(NODE_COLUMNS), nodes.map(nodeRow)));

function nodeRow(node) {
  const commits = Object.values(node.agents);
  const serve = `${commits.filter(Boolean).length} of ${commits.length} serve`;
  const cells = [h("code", {}, short(node.commit)), serve, when(node.started), lastSeen(node)];
  return h("tbody", {}, tableRow(NODE_COLUMNS, node.node, cells));
}

function lastSeen(node) {
  if (node.this) return "this node";
  if (node.last_seen_age <= SILENT_SECONDS) return "just now";
  return badge(`silent for ${Math.round(node.last_seen_age)} s`, "bad");
}
