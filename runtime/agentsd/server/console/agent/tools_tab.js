// What an agent can do and what wakes it: tools and their rules, skills, knowledge, delegates, servers and triggers.

import { agentPath, get } from "../api.js";
import { fileHref } from "../editing/draft_parts.js";
import { badge, count, empty, h, href, link, section, when } from "../parts/dom.js";
import { listOf, simple } from "../parts/parts.js";
import { sees } from "../session.js";
import { provenance } from "./config_tab.js";

const PAGES_UNFOLDED = 8;
const BUILT_IN = ["load_skill", "search_knowledge", "search_conversation"];

export function toolsTab(name) {
  async function load(status) {
    if (!status.commit) return null;
    const parts = ["config", "fields", "knowledge"].map((part) => get(agentPath(name, part)));
    const [config, fields, pages] = await Promise.all(parts);
    const { tools, mcp_servers: servers, triggers, overlay_commits: origins } = status;
    const isPaused = Boolean(status.suspended || status.mission?.met);
    return { name, config, fields, pages, tools, servers, triggers, origins, isPaused };
  }

  return simple(load, (agent) => (agent ? sections(agent) : empty("No revision serves, so it can do nothing.")));
}

function sections(agent) {
  const { config } = agent;
  const rows = (entries, build) => Object.entries(entries).map(([key, value]) => build(agent, key, value));
  const ifAny = (title, items) => items.length > 0 && section(title, listOf(items));
  return [
    ifAny("Graph", config.graph ? [graphRow(agent)] : []),
    section("Tools", listOf(agent.tools.map((tool) => toolRow(agent, tool)), "It has no tools.")),
    ifAny("Tool rules", rows(config.tool_rules, ruleRow)),
    ifAny("Skills", rows(config.skills, skillRow)),
    ifAny("Knowledge", agent.pages.length ? [knowledgeRow(agent)] : []),
    ifAny("Delegates", rows(config.delegates, delegateRow)),
    section("MCP servers", listOf(rows(agent.servers, serverRow), "It has no servers.")),
    section("Triggers", listOf(rows(config.triggers, triggerRow), "Nothing wakes it but a message.")),
    ifAny("Children", rows(config.processes, childRow)),
  ];
}

// A row about the value at `key`, such as "tools.add", with where that comes from.
function row(agent, key, title, ...details) {
  const field = agent.fields.find((each) => each.field === key);
  return [
    h("div", {}, title, " ", field?.source === "overlay" && badge("the agent's own", "agent")),
    details,
    field && provenance(agent.name, field, agent.origins[key]),
  ];
}

const code = (text) => h("code", {}, text);
const remark = (...text) => h("div.muted", {}, text);
const agentLink = (name) => (sees(name) ? link(href("agents", name), name) : name);
const foldedText = (key, label, text) =>
  h("details", { "data-key": key }, h("summary", {}, label), h("pre", {}, text));

const graphRow = (agent) =>
  row(agent, "graph", code(agent.config.graph), remark("This graph runs in place of the usual loop."));

function toolKind({ config }, tool, entry) {
  if (!entry) {
    const asksDelegate = Object.keys(config.delegates).some((name) => tool === `ask_${name.replace(".", "_")}`);
    return asksDelegate || BUILT_IN.includes(tool) ? "built in" : "MCP";
  }
  if (entry.code) return "code";
  return entry.file ? "Python file" : "imported";
}

function toolRow(agent, tool) {
  const own = (entries) => (Object.hasOwn(entries, tool) ? entries[tool] : undefined);
  const entry = own(agent.config.tools);
  const approval = own(agent.config.tool_rules)?.approval;
  const needsApproval = approval && badge(approval === true ? "needs approval" : "may need approval", "warn");
  const python = entry?.file ?? entry?.import;
  return row(agent, `tools.${tool}`, [code(tool), " ", badge(toolKind(agent, tool, entry)), needsApproval],
    remark(entry?.description),
    python && remark(code(python)),
    entry?.code && foldedText(`tools.${tool}`, "Code", entry.code));
}

function ruleRow(agent, tool, { approval, bind }) {
  return row(agent, `tool_rules.${tool}`, code(tool),
    approval === true && remark("Every call waits for a person."),
    typeof approval === "string" && remark("A call waits for a person if ", code(approval)),
    Object.entries(bind).map(([argument, value]) =>
      remark(code(argument), " is always ", code(value), ", which the model can't change.")));
}

const skillRow = (agent, name, skill) =>
  row(agent, `skills.${name}`, code(name),
    remark(skill.description),
    skill.body && foldedText(`skills.${name}`, "Instructions", skill.body));

function knowledgeRow(agent) {
  const { pages } = agent;
  const list = pages.map(({ path, characters }) =>
    remark(link(fileHref(agent.name, path), code(path)), ` ${count(characters, "character")}`));
  const folded = () => h("details", { "data-key": "pages" }, h("summary", {}, "Show the pages"), list);
  const title = `${count(pages.length, "page")} in ${[agent.config.knowledge].flat().join(", ")}`;
  return row(agent, "knowledge", title, pages.length > PAGES_UNFOLDED ? folded() : list);
}

const delegateRow = (agent, name, about) => row(agent, `delegates.${name}`, agentLink(name), remark(about));
const childRow = (agent, name) => row(agent, `processes.${name}`, agentLink(`${agent.name}.${name}`));

function serverRow(agent, name, server) {
  const state = badge(server.state, server.state === "up" ? "good" : "bad");
  return row(agent, `mcp_servers.${name}`, [code(name), " ", state],
    remark(server.error ?? count(server.tools, "tool")),
    (server.warnings ?? []).map((warning) => remark(`Warning: ${warning}`)));
}

function triggerRow(agent, name, trigger) {
  const schedule = trigger.cron_expression && `${trigger.cron_expression} (${trigger.timezone ?? "UTC"})`;
  const cause = schedule ?? trigger.path ?? trigger.topic ?? trigger.event ?? `POST /hooks/${agent.name}/${name}`;
  const next = agent.triggers[name]?.next;
  const title = [code(name), " ", badge(trigger.type), trigger.trusted && badge("trusted", "warn")];
  return row(agent, `triggers.${name}`, title,
    remark(code(cause), trigger.message && ` · ${trigger.message}`),
    next && h("div", {}, "Next due at ", when(next), agent.isPaused && ", if the agent is resumed by then"));
}
