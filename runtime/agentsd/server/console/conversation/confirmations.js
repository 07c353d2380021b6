// What a turn has left for its user to answer. An operator is that user only in a turn that the console has sent.

import { request } from "../api.js";
import { argumentsView } from "../parts/decisions.js";
import { badge, h, toast, when } from "../parts/dom.js";
import { beganInConsole } from "./ids.js";
import { isAnswer } from "./transcript.js";

const beingAnswered = new Set(); // the ids of confirmations

// For each message, what it has asked that still waits, with the `user` and whether that turn `isFromConsole`.
export function stillAsked(messages, details) {
  const askedBy = new Map();
  let isFromConsole = false;
  let open = [];
  for (const message of messages.filter((each) => !each.retracted)) {
    if (message.role === "user" && !message.source) isFromConsole = beganInConsole(message.idempotency_key ?? "");
    open = open.filter(({ asked }) => !settles(message, asked));
    const user = message.user ?? details.user ?? undefined;
    for (const each of isAnswer(message) ? [] : (message.waiting ?? [])) {
      open.push({ message, asked: { ...each, user, isFromConsole, isBusy: beingAnswered.has(each.id) } });
    }
  }
  for (const { message, asked } of open) askedBy.set(message, [...(askedBy.get(message) ?? []), asked]);
  return askedBy;
}

const settles = (message, asked) =>
  message.decision?.call === asked.id || (message.role === "tool" && message.tool_call_id === asked.tool_call_id);

// `mayConfirm` is false wherever the console can't write to the agent, as in a customer's conversation.
export function drawAsked(asked, mayConfirm) {
  if (asked.kind !== "confirmation") return h("p.aside", {}, badge("waits for the user's app", "warn"));
  const isOurs = mayConfirm && asked.isFromConsole;
  const choice = (tag, text, approved) => {
    const onclick = () => answer(asked, approved);
    return h(tag, { type: "button", "data-key": `${text} ${asked.id}`, disabled: asked.isBusy, onclick }, text);
  };
  return h("div.request.confirmation", {},
    h("div.heading", {},
      h("div", {},
        h("strong", {}, isOurs ? "Confirm the call of " : "Waits for the user to confirm ", h("code", {}, asked.tool)),
        asked.expires && h("div.muted", {}, "It expires at ", when(asked.expires))),
      isOurs && h("div.buttons", {}, choice("button.primary", "Confirm", true), choice("button", "Decline", false))),
    argumentsView(JSON.stringify(asked.arguments, null, 2)));
}

// The daemon answers when the rest of the turn has run. The page follows that turn in the store.
async function answer({ id, user }, approved) {
  if (beingAnswered.has(id)) return;
  beingAnswered.add(id);
  dispatchEvent(new Event("acted"));
  try {
    await request(`v1/calls/${encodeURIComponent(id)}`, { method: "POST", body: JSON.stringify({ approved, user }) });
  } catch (error) {
    toast(error.message);
  }
  beingAnswered.delete(id);
  dispatchEvent(new Event("acted"));
}
