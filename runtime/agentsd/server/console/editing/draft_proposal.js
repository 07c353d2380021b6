// Proposes a draft, and tells what has become of its proposal.

import { href } from "../address.js";
import { post } from "../api.js";
import { BY } from "../parts/actions.js";
import { stateOf, whoDecided } from "../parts/decisions.js";
import { fill, h, link } from "../parts/dom.js";
import { callout } from "../parts/parts.js";
import { draftRequest } from "./draft_requests.js";

const isOpen = (proposal) => ["pending", "stale"].includes(proposal?.state);

export function withdraw(proposal, reason) {
  return isOpen(proposal) ? post(`api/proposals/${proposal.id}/reject`, { by: BY, reason }) : null;
}

export function proposalForm(draft) {
  const proposing = draftRequest(draft, "proposals");
  const reason = h("input", {
    required: true, maxlength: 400, autocomplete: "off", dir: "auto",
    oninput: () => draft.update({ reason: reason.value }),
  });
  const form = h("form", { onsubmit: propose },
    h("label", {}, "Why is this change needed? The approver reads this.", reason),
    h("button.primary", {}, "Propose"));
  const progress = h("div", { "aria-live": "polite", tabindex: -1 });
  let earlier; // her last proposal

  function propose(event) {
    event.preventDefault();
    const [sent, replaced] = [draft.read(), earlier];
    proposing.send({ ...draft.asRequest(), reason: sent.reason, by: BY }, async ({ proposal: id }) => {
      draft.markProposed(id, sent);
      // If it has been decided meanwhile, there is nothing to withdraw.
      if (id !== replaced?.id) await withdraw(replaced, "replaced by a later proposal")?.catch(() => {});
      dispatchEvent(new Event("acted"));
    });
  }

  function draw(proposal) {
    earlier = proposal;
    const { reason: typed, proposal: noted, revision } = draft.read();
    if (reason.value !== typed) reason.value = typed;
    const isProposed = proposal?.state === "pending" && noted?.revision === revision;
    if (isProposed && form.contains(document.activeElement)) progress.focus();
    form.hidden = isProposed;
    fill(progress, [proposing.state(), isProposed, isOpen(proposal)], ([{ isRunning, problem }]) => [
      isRunning && h("p.muted", {}, "Checking and proposing…"),
      problem && h("p.problem", {}, problem),
      isProposed &&
        callout("good", "Proposed", ". It waits for approval under ", link(href("waiting"), "Waiting"), "."),
      !isProposed && isOpen(proposal) && h("p.muted", {}, "This takes the place of your earlier proposal."),
    ]);
  }

  proposing.forgetProblem();
  return { element: h("div.draft-proposal", {}, form, progress), draw };
}

export function proposalNews(proposal, agent) {
  const history = link(href("agents", agent, "history"), "History");
  switch (proposal && stateOf(proposal)) {
    case "pending":
      return callout("person", "Your proposal waits for approval", ". Your draft stays here until it is approved.");
    case "stale":
      return callout("warn", "Your proposal is out of date",
        ", since a file has changed. Settle that below, and propose it again.");
    case "rejected":
      return callout("bad", "Your proposal was not accepted", ". Your draft is still here.", whoDecided(proposal));
    case "withdrawn":
      return callout("", "You have withdrawn your proposal", ". Your draft is still here.");
    case "approved": {
      // An approval has a reason only if it has made a branch, which that names.
      const next = proposal.reason ? "Customers get it once its branch is merged." : [history, " shows what serves."];
      return callout("good", "Your last proposal was approved", ". ", next, whoDecided(proposal));
    }
    default:
      return null;
  }
}
