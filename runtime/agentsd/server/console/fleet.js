// Every agent, with those that need a person first.

import { get } from "./api.js";
import { button } from "./actions.js";
import { badge, commitLink, count, empty, fill, h, href, link, section, short, when } from "./dom.js";
import { budget, drift, rebuilds, stateBadge, syncLine, troubles } from "./status.js";

const PAGE = 100;
const COLUMNS = ["Agent", "State", "Serving", "Configuration", "Rebuilds", "Budget today"];

const NODE_COLUMNS = ["Node", "Commit", "Agents", "Started", "Last seen"];
const SILENT_SECONDS = 3;

const needsPerson = (agent) =>
  agent.state !== "running" || Boolean(agent.error || agent.blocked) || agent.proposals.length > 0 || Object.values(agent.nodes ?? {}).includes(null) ||
  [...Object.values(agent.mcp_servers), ...Object.values(agent.triggers)].some((part) => part.error);

export function fleet() {
  let agents = [];
  let shown = PAGE;
  const [summary, sync, list, nodes] = [h("p.muted"), h("div"), h("div"), h("div")];
  const search = h("input", { type: "search", placeholder: "Find an agent  ( / )", "aria-label": "Find an agent", oninput: () => ((shown = PAGE), draw()) });

  function draw() {
    const found = agents.filter((agent) => agent.name.includes(search.value.trim().toLowerCase()));
    const [waiting, drifted] = [agents.filter(needsPerson).length, agents.filter((agent) => agent.overlay.length).length];
    summary.textContent = `${count(agents.length, "agent")}, ${waiting || "none"} in need of attention, ${drifted || "none"} drifted`;
    fill(sync, agents[0]?.sync, syncLine);
    const page = found.slice(0, shown).map((agent) => ({ ...agent, sync: null }));
    fill(list, [page, found.length, agents.length], () => {
      if (!agents.length) return empty("There are no agents yet. Save a file such as my-bot.yaml in the agents directory, and it appears here.");
      if (!found.length) return empty("No agent has that in its name.");
      const more = found.length > shown && button(`Show more (${(found.length - shown).toLocaleString()} left)`, () => ((shown += PAGE), draw()), "more");
      return [h("table.fleet", {}, heading(COLUMNS), page.map(row)), more];
    });
  }

  return {
    element: h("div", {}, h("div.heading", {}, h("div", {}, h("h1", {}, "Agents"), summary), search), sync, list, nodes),
    async refresh() {
      agents = (await get("api/agents")).sort((a, b) => needsPerson(b) - needsPerson(a));
      draw();
      if (agents[0]?.nodes) fill(nodes, await get("api/nodes"), (all) => section("Nodes", h("table.fleet", {}, heading(NODE_COLUMNS), all.map(nodeRow))));
    },
  };
}

const heading = (columns) => h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name))));

function nodeRow(node) {
  const commits = Object.values(node.agents);
  const seen = node.this ? "this node" : node.last_seen_age > SILENT_SECONDS ? badge(`silent for ${Math.round(node.last_seen_age)} s`, "bad") : "just now";
  const cells = [h("code", {}, short(node.commit)), `${commits.filter(Boolean).length} of ${commits.length} serve`, when(node.started), seen];
  return h("tbody", {}, h("tr", {}, h("th", { scope: "row" }, node.node), cells.map((cell, at) => h("td", { "data-label": NODE_COLUMNS[at + 1] }, cell))));
}

function row(agent) {
  const name = h("th", { scope: "row" }, link(href("agents", agent.name), agent.name));
  const cells = [stateBadge(agent), agent.commit ? commitLink(agent.name, agent.commit) : "nothing", drift(agent), rebuilds(agent), budget(agent)];
  const problems = troubles(agent);
  return h("tbody", {},
    h("tr", {}, name, cells.map((cell, at) => h("td", { "data-label": COLUMNS[at + 1] }, cell))),
    problems.length > 0 && h("tr", {}, h("td.wide", { colspan: COLUMNS.length }, problems)));
}
