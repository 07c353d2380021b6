// Shows the messages that this browser has sent and that have no stored answer: running, or to be sent again.

import { button } from "../parts/actions.js";
import { h } from "../parts/dom.js";
import { markdown } from "./markdown.js";
import { plainText } from "./message_log.js";
import { dismiss, isStreaming, replySoFar, send, unanswered } from "./outbox.js";
import { isAnswer } from "./transcript.js";

// A conversation's unanswered messages, less those that the store has since answered or gone past, which are dropped.
// So are those of a conversation that has been deleted, or erased with its user.
export function stillUnanswered(agent, id, stored) {
  const isSettled = (message) => {
    if (message.followsStored && !stored.length) return true;
    const last = stored.findLast((each) => each.idempotency_key === message.key);
    return Boolean(last) && (isAnswer(last) || last !== stored.at(-1));
  };
  unanswered(agent, id).filter((message) => !isStreaming(message) && isSettled(message)).forEach(dismiss);
  return unanswered(agent, id);
}

// True if a message's turn may be the one that runs. Without a stream, only an error from the daemon rules that out.
const mayBeRunning = (message) => isStreaming(message) || !message.failure?.status;

// `context` has the `stored` messages that are shown, whether a turn `isRunning`, whether the agent `isSuspended`,
// whether the daemon `isReachable`, and `onDismiss`.
export function unansweredItems(message, context) {
  const { key, text, failure } = message;
  const isRunning = isStreaming(message) || (context.isRunning && mayBeRunning(message));
  const isStored = context.stored.some((each) => each.idempotency_key === key);
  const reply = isStored ? unstoredPart(replySoFar(message), key, context.stored) : replySoFar(message);
  const items = [];
  if (!isStored) items.push({ key, tag: "div.message.user", data: text, draw: plainText });
  if (reply && isRunning) {
    items.push({ key: `${key} writing`, tag: "div.message.assistant.writing", data: reply, draw: markdown });
  } else if (reply) {
    const draw = () => [markdown(reply), h("p.note", {}, "This reply was cut off, and is not stored.")];
    items.push({ key: `${key} cut`, tag: "div.message.assistant.cut", data: reply, draw });
  }
  if (!isRunning) {
    const draw = (reason) => drawFailure(message, reason, context.onDismiss);
    items.push({ key: `${key} failed`, tag: "div.failed", data: reasonThatHolds(failure, context), draw });
  }
  return items;
}

// What was streamed, without the texts that the turn stored before its tool calls.
function unstoredPart(reply, key, stored) {
  const written = stored.filter((each) => each.idempotency_key === key && each.role === "assistant");
  let rest = reply;
  for (const { content } of written) {
    if (content.startsWith(rest)) return ""; // The store is ahead of the stream.
    if (rest.startsWith(content)) rest = rest.slice(content.length).trimStart();
  }
  return rest;
}

// Why a send failed, unless that is known to be over.
function reasonThatHolds(failure, { isReachable, isSuspended }) {
  if (!failure) return "";
  if (failure.status === 0 && isReachable) return "";
  if (failure.status === 503 && failure.message.includes("suspended") && !isSuspended) return "";
  return failure.message;
}

function drawFailure(message, reason, onDismiss) {
  function discard() {
    dismiss(message);
    onDismiss();
  }
  return [
    h("p.problem", { role: "alert" }, h("strong", {}, "Not answered"), reason && `: ${reason}`),
    h("div.buttons", {}, button("Send again", () => send(message)), button("Discard", discard)),
  ];
}
