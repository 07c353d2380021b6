// What an agent remembers.

import { agentPath, remove } from "../api.js";
import { button, confirm } from "../parts/actions.js";
import { badge, h, href, link, when } from "../parts/dom.js";
import { highlighted, pagedList } from "../parts/paged_list.js";
import { source, userLink } from "../parts/parts.js";
import { can } from "../session.js";

export function memoriesTab(name) {
  return pagedList({
    path: agentPath(name, "memories"),
    parameters: { prefix: true },
    searchLabel: "Search memory",
    noun: { one: "memory", many: "memories" },
    row: (memory, query) => memoryRow(name, memory, { query }),
    nothing: ({ query }) => (query ? "No memory has those words." : "It has stored no memories."),
  });
}

export function memoryRow(agent, memory, { query = "", onUserPage = false }) {
  const about = h("div.muted", {},
    when(memory.created),
    source(agent, memory),
    onUserPage && [" · ", link(href("agents", agent, "memory"), agent)],
    !onUserPage && memory.user && [" · user ", userLink(memory.user)],
    " ",
    memory.tags.map((tag) => badge(tag)));
  const mayForget = can("DELETE /api/agents/{name}/memories/{memory_id}");
  return h("div.memory", {},
    h("div", {}, h("p", { dir: "auto" }, highlighted(memory.content, query)), about),
    mayForget && button("Forget", () => forget(agent, memory), `m${memory.id}`));
}

function forget(agent, memory) {
  async function act() {
    await remove(agentPath(agent, "memories", memory.id));
    return { message: `Forgot memory ${memory.id}` };
  }
  const body = h("div.diff", {}, h("div.removed", { dir: "auto" }, memory.content));
  confirm({ title: "Forget this memory", body, verb: "Forget", act });
}
