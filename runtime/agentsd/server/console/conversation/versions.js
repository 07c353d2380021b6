// The versions of an agent that Chat can choose from, and the words for the one that wrote a reply.

import { fill, h } from "../parts/dom.js";
import { can, me } from "../session.js";

const PROPOSAL = "proposal:";
const WRITERS = { stable: "the stable version", candidate: "the candidate", held: "the held edit" };

// Approvers and editors may use the route too, but only with a proposal.
export const mayTryProposals = () => can("POST /v1/chat/completions");
export const mayChat = () => mayTryProposals() && me.role === "admin";

// A version is named as in X-Agentsd-Revision. The empty name leaves the choice to the daemon.
export const versionOf = (proposal) => PROPOSAL + proposal;
export const proposalIn = (version) => (version.startsWith(PROPOSAL) ? version.slice(PROPOSAL.length) : null);

// `side` is a stored reply's.
export const writtenBy = (side) => `by ${WRITERS[side] ?? "the live version"}`;

export const answersFromHere = (side) => `From here on, ${WRITERS[side]} answers`;

// Pairs of a version and its label.
export function versionsToChoose(status, proposals) {
  const pending = proposals.filter((each) => each.state === "pending");
  return [
    ...(mayChat() ? sidesOf(status) : []),
    ...pending.map(({ id, summary }) => [versionOf(id), `Proposal ${id.slice(0, 7)}: ${summary}`]),
  ];
}

function sidesOf(status) {
  if (status?.rollout) {
    return [
      ["", "Either version, as a customer would"],
      ["stable", "The stable version"],
      ["candidate", `The candidate, which ${status.rollout.percent}% get`],
    ];
  }
  if (status?.held) return [["", "The stable version"], ["candidate", "The held edit, which nobody gets"]];
  return [["", "The live version"]];
}

// An arrow key changes a closed list at once, which may open another page. There the next key must find the list.
let wasJustUsed = false;

// Calls `onChoose(version)`. It shows itself only when there is something to choose.
export function versionPicker(onChoose) {
  function onchange() {
    wasJustUsed = true;
    addEventListener("focusin", () => (wasJustUsed = false), { once: true });
    onChoose(select.value);
  }
  const select = h("select", { autofocus: wasJustUsed, onchange });
  const element = h("label.chat-with", { hidden: true }, h("span", {}, "Chat with"), select);

  function show(versions, chosen) {
    const isListed = versions.some(([version]) => version === chosen);
    fill(select, [versions, isListed], () => [
      !isListed && h("option", { value: chosen, disabled: true }, "Choose…"),
      versions.map(([value, label]) => h("option", { value }, label)),
    ]);
    select.value = chosen;
    element.hidden = versions.length <= Number(isListed);
    if (element.hidden) select.autofocus = false;
  }
  return { element, show };
}
