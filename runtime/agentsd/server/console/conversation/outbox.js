// Sends messages, and keeps each until it is answered. A send goes on when its page is left.
//
// A message is {agent, conversation, key, text, user, version, followsStored, written, failure?}. It `followsStored` if
// its conversation had stored messages. A `failure` has the error's `message` and `status`, and the `reply` so far.

import { chat } from "./chat.js";
import { allKeptUnder, discard, keep, kept } from "./drafts.js";
import { newIdempotencyKey } from "./ids.js";

// A browser has six connections to a host, and Stop needs one. A turn goes on without its stream.
const MAX_STREAMS = 3;

const streams = new Map(); // by a message's key, oldest first: {reply, controller}
const placeOf = ({ agent, conversation, key }) => ["unanswered", agent, conversation, key];

// For each send it fires "began", then "piece" as the reply grows, and "answered" or "failed".
// An event's `detail` is the message.
export const outboxEvents = new EventTarget();
const announce = (type, message) => outboxEvents.dispatchEvent(new CustomEvent(type, { detail: message }));

export function unanswered(agent, conversation) {
  return allKeptUnder(["unanswered", agent, conversation]).sort((a, b) => a.written - b.written);
}

export const isStreaming = (message) => streams.has(message.key);
export const replySoFar = (message) => streams.get(message.key)?.reply ?? message.failure?.reply ?? "";
export const dismiss = (message) => discard(placeOf(message));
export const dismissAll = (agent, conversation) => discard(["unanswered", agent, conversation]);

export function sendNew(message) {
  return send({ ...message, key: newIdempotencyKey(), written: Date.now() });
}

export async function send(earlier) {
  if (isStreaming(earlier)) return;
  const message = { ...earlier, failure: undefined };
  const { agent, conversation, text, key, user, version } = message;
  const stream = { reply: "", controller: new AbortController() };
  if (streams.size >= MAX_STREAMS) streams.values().next().value.controller.abort();
  streams.set(key, stream);
  keep(placeOf(message), message);
  announce("began", message);
  let outcome = "answered";
  try {
    const { signal } = stream.controller;
    for await (const piece of chat(agent, conversation, text, { key, user, version, signal })) {
      stream.reply += piece;
      announce("piece", message);
    }
    dismiss(message);
  } catch (error) {
    outcome = "failed";
    const failure = { message: error.message, status: error.status, reply: stream.reply };
    if (kept(placeOf(message))) keep(placeOf(message), { ...message, failure });
  }
  streams.delete(key);
  announce(outcome, message);
}

addEventListener("signed-out", () => streams.forEach((stream) => stream.controller.abort()));
