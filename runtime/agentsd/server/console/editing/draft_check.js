// Runs an agent's checks and cases on a draft, and shows the evidence.

import { button } from "../parts/actions.js";
import { fill, h } from "../parts/dom.js";
import { evidenceView } from "../parts/evidence.js";
import { callout } from "../parts/parts.js";
import { draftRequest } from "./draft_requests.js";

export function draftCheck(draft) {
  const checking = draftRequest(draft, "draft/check");
  const result = h("div", { "aria-live": "polite" });

  function check() {
    const { revision } = draft.read();
    checking.send(draft.asRequest(), ({ passed, problem, agents, evidence }) =>
      draft.update({ check: { passed, problem, agents, evidence, revision } }));
  }

  function draw() {
    const { check: found, revision } = draft.read();
    fill(result, [found, revision, checking.state()], ([, , { isRunning, problem }]) => {
      if (isRunning) return h("p.muted", {}, "Checking… This can take minutes, and goes on if you look elsewhere.");
      if (problem) return h("p.problem", {}, problem);
      if (found && found.revision !== revision) return h("p.note", {}, "Your draft has changed since it was checked.");
      return found && findings(found);
    });
  }

  checking.forgetProblem();
  return {
    element: h("div.draft-check", {},
      h("p.muted", {}, "The agent answers its cases with and without your draft. You see what got better or worse."),
      button("Check the draft", check), result),
    draw,
  };
}

function findings({ passed, problem, agents, evidence }) {
  const hasCases = evidence?.evals.length > 0;
  return [
    passed
      ? callout("good", "It can be proposed", `. It was checked for ${agents.join(", ")}.`)
      : callout("bad", "It can't be proposed as it is", h("p", {}, problem)),
    hasCases && evidenceView({ evals: evidence.evals }, "draft"),
    passed && !hasCases && h("p.muted", {}, "No case shows what this changes, so try it well by hand."),
  ];
}
