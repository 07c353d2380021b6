// Turns a conversation's stored messages into the items of its page: bubbles, tool calls and markers.

import { callBadges, whoDecided } from "../parts/decisions.js";
import { badge, commitLink, h, href, link, when } from "../parts/dom.js";
import { userLink } from "../parts/parts.js";
import { drawChanges } from "./change_markers.js";
import { drawAsked, stillAsked } from "./confirmations.js";
import { markdown } from "./markdown.js";
import { messageImage } from "./message_image.js";
import { caseButton } from "./new_case.js";
import { isGood, ratingLine, thumbs } from "./thumbs.js";
import { isAnswer } from "./transcript.js";
import { answersFromHere, writtenBy } from "./versions.js";

const ENDINGS = {
  length: "This reply was cut off: it reached the limit on length.",
  content_filter: "The model refused, or its provider's filter ended this reply.",
  paused: "The graph paused here, and asked this.",
};
const SOURCES = { runtime: "from agentsd", client: "from the client's history", graph: "from the agent's graph" };

export const keyOfMessage = (message) => `${message.seq} ${message.created}`;
export const plainText = (text) => h("p.as-written", { dir: "auto" }, text);

// `context` has the `agent`, the `conversation`, its `details`, its `changes`, its `waitingCalls`, the `servingCommit`,
// whether the operator `mayConfirm` here, and `isLastTurnOpen`: true while that turn runs or can be sent again.
export function logItems(messages, context) {
  const { results, shownWithCall } = resultsOfCalls(messages);
  const asked = stillAsked(messages, context.details);
  const items = [];
  let commit = null;
  let side = null; // of the latest reply
  for (const [index, message] of messages.entries()) {
    if (commit && message.commit && message.commit !== commit) {
      const key = `before ${message.seq}`;
      const next = messages.find((each) => each.turn === message.turn && each.side)?.side;
      const isOtherSide = side && next && next !== side;
      items.push(isOtherSide ? sideItem(key, next) : markerItem(key, commit, message.commit, context));
    }
    if (message.role === "assistant" && !message.source) side = message.side;
    commit = message.commit ?? commit;
    if (message.erased && message.retracted) {
      if (!items.at(-1)?.isErased) items.push(erasedItem(message));
      continue;
    }
    const isShown = !shownWithCall.has(message) && !onlyEndsTurn(message, messages[index - 1]);
    if (isShown) items.push(...itemsOf(message, results, context));
    items.push(...(asked.get(message) ?? []).map((each) => askedItem(message, each, context)));
    const next = messages[index + 1];
    const endsTurn = next ? next.turn !== message.turn : !context.isLastTurnOpen;
    if (endsTurn && !isAnswer(message) && message.source !== "client") items.push(unfinishedItem(message));
  }
  if (commit && context.servingCommit && context.servingCommit !== commit) {
    items.push(markerItem("at the end", commit, context.servingCommit, context));
  }
  return items;
}

function itemsOf(message, results, context) {
  if (message.decision) return [decisionItem(message)];
  if (message.role === "tool") return [callItem(keyOfMessage(message), null, message, context)];
  return messageItems(message, results, context);
}

// True for an empty reply that no model wrote: the turn has paused, is left to a person, or has been passed over.
function onlyEndsTurn(message, previous) {
  if (!isAnswer(message) || message.content || message.images) return false;
  return ["waiting", "handed_off"].includes(message.finish) || (!message.model && previous?.role === "tool");
}

// The result of each call. Some models use an id again, so a result belongs to the last call that had its id.
// A later result takes the place of the stand-in that a call had while it waited for the user.
function resultsOfCalls(messages) {
  const latestCalls = new Map();
  const results = new Map();
  const shownWithCall = new Set();
  for (const message of messages) {
    for (const call of message.tool_calls ?? []) latestCalls.set(call.id, call);
    const answered = latestCalls.get(message.tool_call_id);
    if (!answered) continue;
    results.set(answered, message);
    shownWithCall.add(message);
  }
  return { results, shownWithCall };
}

function askedItem(message, asked, { mayConfirm }) {
  const draw = () => drawAsked(asked, mayConfirm);
  return { key: `${keyOfMessage(message)} ${asked.id}`, tag: "div.call", data: [asked, mayConfirm], draw };
}

function markerItem(key, from, to, { agent, changes }) {
  return { key, tag: "div.marker", data: changes.get(from, to), draw: (found) => drawChanges(agent, found) };
}

// Nothing was changed here: the conversation has gone over to the other side of a rollout.
const sideItem = (key, side) => ({ key, tag: "div.marker", data: side, draw: answersFromHere });

function unfinishedItem(message) {
  const draw = () => "This turn ended without a reply.";
  return { key: `after ${message.seq}`, tag: "p.unfinished.note", data: null, draw };
}

function erasedItem(message) {
  const draw = () => "What was here is erased with a user's data.";
  return { key: `erased ${message.seq}`, tag: "p.unfinished.note", data: null, draw, isErased: true };
}

function decisionItem(message) {
  const { decision } = message;
  const draw = () => [
    h("div", {}, "The call of ", h("code", {}, decision.tool), " ", callBadges(decision)),
    whoDecided(decision),
    h("details", { "data-key": "told" }, h("summary", {}, "What the agent was told"), h("pre", {}, message.content)),
  ];
  return { key: keyOfMessage(message), tag: "div.call.decision", data: message.content, draw };
}

function messageItems(message, results, context) {
  const key = keyOfMessage(message);
  const toItem = (call, index) => callItem(`${key} ${index}`, call, results.get(call), context);
  const calls = (message.tool_calls ?? []).map(toItem);
  if (calls.length && !message.content) return calls;
  const canBeRated = isAnswer(message) && Boolean(message.turn) && !message.source;
  const ratings = canBeRated ? context.details.feedback.filter((rating) => rating.turn === message.turn) : null;
  const draw = () => drawMessage(context, message, ratings);
  const data = [message.retracted, message.content, ratings]; // An erasure changes the content.
  const tag = `div.message.${message.role}.${message.source === "person" ? "by-person" : ""}`;
  return [{ key, tag, data, draw }, ...calls];
}

// `ratings` is null for a message that can't be rated.
function drawMessage({ agent, conversation, details }, message, ratings) {
  const isReply = message.role === "assistant";
  const about = h("div.about.muted", {},
    when(message.created),
    !isReply && message.user && userLink(message.user),
    isReply && message.commit && !message.source && h("span.written-by", {}, writtenBy(message.side)),
    isReply && message.commit && commitLink(agent, message.commit),
    SOURCES[message.source] && badge(SOURCES[message.source]),
    message.retracted && badge("taken back", "warn"),
    ratings && thumbs(message.turn, ratings));
  const isByPerson = message.source === "person";
  return [
    isByPerson && h("div.author", {}, h("bdi", {}, message.author), " ", badge("a person", "good")),
    message.content && (isReply && !isByPerson ? markdown(message.content) : plainText(message.content)),
    !message.content && !message.images && h("p.muted", {}, "The reply was empty."),
    message.images?.map((image) => messageImage(agent, image)),
    ENDINGS[message.finish] && h("p.note", {}, ENDINGS[message.finish]),
    about,
    ratings?.map(ratingLine),
    ratings && !ratings.every(isGood) && caseButton(agent, conversation, message.turn),
  ];
}

// The `call` is null if it lies before the messages that are loaded.
function callItem(key, call, result, { agent, details, waitingCalls }) {
  const waits = waitingCalls.some((waiting) => result?.content.includes(`the call ${waiting.id} `));
  const delegate = call && details.delegates.find((each) => isDelegateOf(call, each.agent));
  const draw = () => drawCall(agent, call, result, waits, delegate);
  return { key, tag: "div.call", data: [result?.content, result?.decision, waits, delegate], draw };
}

// A child can be a delegate by its short name, or as PARENT.CHILD.
function isDelegateOf(call, agent) {
  const names = [agent.split(".").at(-1), agent.replaceAll(".", "_")];
  return names.some((name) => call.function.name === `ask_${name}`);
}

function drawCall(agent, call, result, waits, delegate) {
  const title = call ? ["Called ", h("code", {}, call.function.name)] : "A tool's result";
  const folded = h("details", { "data-key": "call" },
    h("summary", {}, title, result?.content.startsWith("Error:") && h("span.problem", {}, " failed")),
    call && h("pre", {}, call.function.arguments),
    result && h("pre", {}, result.content),
    result?.images?.map((image) => messageImage(agent, image)));
  const delegateAddress = delegate && href("agents", delegate.agent, "conversations", delegate.id);
  return [
    folded,
    result?.decision && h("div.aside.decided", {}, callBadges(result.decision), whoDecided(result.decision)),
    waits && h("p.aside", {}, badge("waits for a person", "warn"), link("#/waiting", "See what waits")),
    delegate && h("p.aside", {}, link(delegateAddress, `Read the conversation with ${delegate.agent}`)),
  ];
}
