// Pieces that the views of editing share.

import { href } from "../address.js";
import { stateOf } from "../parts/decisions.js";
import { diffView } from "../parts/diff.js";
import { badge, count, h } from "../parts/dom.js";
import { callout } from "../parts/parts.js";
import { unifiedDiff } from "./line_edits.js";

const PROPOSAL_STATES = {
  pending: "It is proposed, and waits for approval.",
  edited: "You have edited it since you proposed it.",
  stale: "Its proposal is out of date.",
  rejected: "Its proposal was not accepted.",
};

export const fileHref = (agent, path, find) =>
  href("agents", agent, "files", path) + (find ? `?${new URLSearchParams({ find })}` : "");

export function changeBadge({ base, text }) {
  if (text === null) return badge("removed in your draft", "bad");
  return base === null ? badge("new in your draft", "good") : badge("changed in your draft", "person");
}

export const textDiff = (before, after) => diffView(unifiedDiff("", before, after));

// All of a draft that `draftBar` shows.
export function barState(draft, proposal) {
  const { changes, revision, proposal: noted } = draft.read();
  const isEdited = proposal?.state === "pending" && noted?.revision !== revision;
  const state = isEdited ? "edited" : proposal && stateOf(proposal);
  return { agent: draft.agent, size: changes.length, isSaved: draft.isSaved(), state };
}

// Says that there is a draft, and leads to it.
export function draftBar({ agent, size, isSaved, state }) {
  return size > 0 && [
    h("div.draft-bar", {},
      h("span", {},
        h("strong", {}, `Your draft changes ${count(size, "file")}. `),
        PROPOSAL_STATES[state] ?? "No customer gets it yet."),
      h("a.button.primary", { href: href("agents", agent, "draft"), "data-key": "draft" }, "Try and propose")),
    !isSaved && unsavedWarning(),
  ];
}

// Why the text of a `kind` of file may not be what customers get, or can't be changed. Null if neither is so.
export function servingNote({ name, pinned, held, rollout, overlay }, kind) {
  if (pinned) return `${name} is rolled back to an earlier version. No draft can be proposed until an admin ends that.`;
  if (kind === "cases") return null;
  if (overlay.includes("instructions") && ["instructions", "prompt"].includes(kind)) {
    return `${name} has rewritten all or part of its instructions. Configuration shows what it uses.`;
  }
  if (held) return `This is the newest text. No customer gets the aborted change to ${held.values.join(", ")}.`;
  return rollout && `A change is being rolled out to ${rollout.percent}%. The others may get an earlier text than this.`;
}

export const unsavedWarning = () =>
  callout("bad", "This browser has no room for your draft", ". It lasts only until you close or reload this page.");

// Calls `listener` when another tab has changed the draft. Returns a function that ends this.
export function onChangeInOtherTab(draft, listener) {
  const onStorage = (event) => event.key === draft.key && listener();
  addEventListener("storage", onStorage);
  return () => removeEventListener("storage", onStorage);
}
