// The top of an agent's page: its state, what is wrong with it, and what can be done to it.

import { chatAddress } from "../conversation/chat_address.js";
import { mayChat, mayTryProposals } from "../conversation/versions.js";
import { button, promote, resume, rollBack, suspend } from "../parts/actions.js";
import { h, href, link } from "../parts/dom.js";
import { cost } from "../parts/figures.js";
import { callout, definitions } from "../parts/parts.js";
import { budget, drift, isAtRebuildCap, rebuilds, serving, stateBadge, syncLine } from "../parts/status.js";
import { troubles } from "../parts/troubles.js";
import { can } from "../session.js";

export function agentHeading(agent) {
  return [
    h("div.heading", {}, h("h1", {}, agent.name, " ", stateBadge(agent)), h("div.buttons", {}, actions(agent))),
    h("p.muted", {}, agent.serving),
    definitions("facts", {
      Serving: serving(agent),
      Model: agent.model ?? "none",
      Mode: agent.execution_mode ?? "unknown",
      Configuration: drift(agent),
      Rebuilds: rebuilds(agent),
      "Budget today": budget(agent),
      "Cost today": agent.cost_today > 0 && cost(agent.cost_today),
      Environment: agent.env,
      Parent: agent.parent && link(href("agents", agent.parent), agent.parent),
    }),
    troubles(agent),
    isAtRebuildCap(agent) && rebuildCap(agent),
    syncLine(agent.sync),
  ];
}

function actions(agent) {
  const { name } = agent;
  const may = (action) => can(`POST /api/agents/{name}/${action}`);
  const hasDrifted = agent.overlay.length > 0;
  const canPromote = hasDrifted && !agent.rollout && !agent.held;
  const chat = { href: chatAddress(name), "data-key": "chat" };
  return [
    (mayChat() || (mayTryProposals() && agent.proposals.length > 0)) && h("a.button", chat, "Chat"),
    hasDrifted && may("rollback") && [
      button("Undo last", () => rollBack(name, { last: true })),
      button("Roll back", () => rollBack(name)),
    ],
    canPromote && may("promote") && button("Promote", () => promote(name, Boolean(agent.sync))),
    agent.suspended || agent.mission?.met
      ? may("resume") && button("Resume", () => resume(name), "standing")
      : may("suspend") && button("Suspend", () => suspend(name), "standing"),
  ];
}

function rebuildCap({ rebuild_count: made, max_rebuilds: cap }) {
  return callout("warn", "It can't change itself any more",
    `, since it has had ${made} rebuilds and max_rebuilds is ${cap}. Each self-change and each rollback counts`,
    made > cap ? ", and an operator's rollback is allowed even past the cap. " : ". ",
    "The count begins afresh when a person changes its base file.");
}
