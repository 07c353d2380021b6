// Says which customers get a proposal once it is approved.

import { agentPath, get } from "../api.js";
import { h } from "./dom.js";

export function reachView(proposal) {
  const element = h("div.trouble.person", { role: "status" }, "Finding out who gets it…");
  const show = (...lines) => element.replaceChildren(...lines.filter(Boolean).map((line) => h("p", {}, line)));
  get(agentPath(proposal.agent, "proposals", proposal.id, "reach")).then(
    ({ needs_merge: needsMerge, agents }) => show(
      needsMerge && "Approving makes a branch, and nothing changes until someone merges that. Then:",
      ...agents.map(sentence)),
    (error) => show(`Could not find out who gets it: ${error.message}`));
  return element;
}

function sentence({ agent, percent, restarts_rollout: restartsRollout }) {
  if (percent === 0) return `Nothing changes for the customers of ${agent}.`;
  if (percent === 100) return `All customers of ${agent} get it at once.`;
  const restart = restartsRollout ? " It joins the change that is being rolled out, whose evidence starts afresh." : "";
  return `${percent}% of the customers of ${agent} get it first, and the others as its rollout goes on.${restart}`;
}
