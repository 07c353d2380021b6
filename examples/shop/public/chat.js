// A shop's chat with an agentsd agent. It speaks the AI SDK's protocol with plain `fetch`.
//
// The daemon's store is the truth: a reply is drawn as it streams, and then the conversation is loaded again.

const $ = (id) => document.getElementById(id);
const newId = () => crypto.randomUUID();
const pause = (seconds) => new Promise((done) => setTimeout(done, seconds * 1000));

// The open conversation: {id, messages, after, waiting, handoff, running, isSending, isStopped, error, retry}.
let chat;

// The daemon

let session = null; // {daemon, agent, token}, from the shop's backend

async function api(path, { body, signal } = {}, isRepeat = false) {
  session ??= await fetch("token", { method: "POST" }).then((response) => (response.ok ? response.json() : null));
  if (!session) throw new Error("The shop could not sign you in.");
  const response = await fetch(`${session.daemon}/v1/agents/${session.agent}/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal,
  });
  if (response.ok) return response;
  if (response.status === 401 && !isRepeat) { // Her token has ended.
    session = null;
    return api(path, { body, signal }, true);
  }
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? "Something went wrong."), { status: response.status });
}

const read = async (path, signal) => (await api(path, { signal })).json();
const inWords = (error) => (error instanceof TypeError ? "The shop can't be reached." : error.message);

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  }
  throw new Error("The connection was lost.");
}

// The page's own tool

const PRODUCTS = {
  sencha: ["Sencha", "A grassy green tea. 100 g for €9.50"],
  assam: ["Assam", "A malty black tea. 100 g for €7.00"],
};

const PAGE_TOOLS = {
  show_product: {
    description: "Show the customer a product on the page.",
    parameters: { type: "object", properties: { product: { enum: Object.keys(PRODUCTS) } }, required: ["product"] },
    run({ product }) {
      if (!Object.hasOwn(PRODUCTS, product)) return "There is no such product.";
      const [name, about] = PRODUCTS[product];
      $("product").replaceChildren(h("strong", "", name), h("span", "", about));
      $("product").hidden = false;
      return `The page shows ${name}: ${about}`;
    },
  },
};

// Turns

function say(text) {
  if (!text.trim() || isBusy()) return false;
  history.replaceState(null, "", `#${chat.id}`);
  const message = { id: newId(), role: "user", parts: [{ type: "text", text }] };
  send(chat, [...chat.messages.filter(isStored), message]);
  return true;
}

function decide({ toolCallId, approval }, approved) {
  answer(toolCallId, { state: "approval-responded", approval: { id: approval.id, approved } });
}

function runPageTools() {
  const calls = chat.waiting.filter((each) => each.kind === "client_tool");
  for (const call of calls) {
    answer(call.tool_call_id, { state: "output-available", output: PAGE_TOOLS[call.tool].run(call.arguments) });
  }
}

// A reply that has paused goes on once all its calls have an answer.
function answer(callId, fields) {
  const reply = chat.messages.findLast((message) => findCall(message, callId));
  Object.assign(findCall(reply, callId), fields);
  if (reply.parts.some((part) => ["approval-requested", "input-available"].includes(part.state))) draw();
  else send(chat, chat.messages.slice(0, chat.messages.indexOf(reply) + 1));
}

// The daemon reads only the last message: her new one, or the reply with her answers. It is safe to send it again.
async function send(own, messages) {
  const last = messages.at(-1);
  const isNew = last.role === "user";
  const reply = isNew ? { role: "assistant", parts: [] } : structuredClone(last);
  own.messages = isNew ? [...messages, reply] : own.messages.map((each) => (each.id === last.id ? reply : each));
  Object.assign(own, { isSending: true, isStopped: false, error: null, retry: null });
  following.abort();
  draw();
  try {
    for await (const event of eventsOf(await api("ai-sdk", { body: { id: own.id, messages, tools: PAGE_TOOLS } }))) {
      apply(event, reply);
      draw();
    }
  } catch (error) {
    Object.assign(own, { error: own.isStopped ? "You stopped the reply." : inWords(error), retry: messages });
  }
  await load(own).catch(() => {}); // `follow` tries again.
  own.isSending = false;
  if (own === chat) follow();
  listConversations();
}

function apply(event, reply) {
  const update = (fields) => Object.assign(findCall(reply, event.toolCallId), fields);
  switch (event.type) {
    case "text-start":
      return reply.parts.push({ type: "text", text: "" });
    case "text-delta":
      return (reply.parts.at(-1).text += event.delta);
    case "tool-input-available":
      if (!findCall(reply, event.toolCallId)) reply.parts.push({ toolCallId: event.toolCallId });
      return update({ type: `tool-${event.toolName}`, state: "input-available", input: event.input });
    case "tool-approval-request":
      return update({ state: "approval-requested", approval: { id: event.approvalId } });
    case "tool-output-available":
      return update({ state: "output-available", output: event.output });
    case "tool-output-denied":
      return update({ state: "output-denied" });
    case "tool-output-error":
      return update({ state: "output-error" });
    case "error":
      throw new Error(event.errorText);
  }
}

const findCall = (message, id) => message.parts.findLast((part) => part.toolCallId === id);
const isStored = (message) => Boolean(message.metadata);
const isBusy = () => Boolean(chat.isSending || chat.running);

// Closing the stream would not end the turn.
async function stop() {
  chat.isStopped = true;
  await api("stop", { body: { conversation: chat.id } }).catch((error) => (chat.error = inWords(error)));
  draw();
}

// Conversations

let following = new AbortController();
const pathOf = ({ id }) => `conversations/${encodeURIComponent(id)}`;

function open() {
  following.abort();
  chat = { id: location.hash.slice(1) || newId(), messages: [], waiting: [] };
  $("product").hidden = true;
  draw();
  listConversations();
  if (location.hash) follow();
}

// A message whose turn has failed may not be stored. It stays in view, to be sent again.
async function load(own, signal) {
  const { messages, after, waiting, handoff, running } = await read(`${pathOf(own)}?format=ai-sdk`, signal);
  const last = own.retry?.at(-1);
  if (last && !messages.some((message) => message.id === last.id)) messages.push(last);
  Object.assign(own, { messages, after, waiting, handoff, running });
}

// Long polling: the daemon answers when a person has replied or the conversation has changed hands.
async function follow() {
  const { signal } = (following = new AbortController());
  const own = chat;
  draw();
  while (!signal.aborted) {
    try {
      await load(own, signal);
      if (!own.retry) own.error = null;
      draw();
      if (!own.retry && !own.running) runPageTools();
      await read(`${pathOf(own)}?after=${own.after}&wait=${own.running ? 1 : 25}`, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (error.status !== 404) own.error ??= inWords(error); // A first turn stores nothing until the model answers.
      draw();
      await pause(2);
    }
  }
}

async function listConversations() {
  const conversations = await read("conversations").catch(() => null);
  if (!conversations) return;
  const link = ({ id, preview }) =>
    Object.assign(h("a", "", preview), { href: `#${id}`, ariaCurrent: id === chat.id ? "page" : null });
  $("conversations").replaceChildren(...conversations.map(link));
}

// Drawing. Strings become text nodes, so nothing that a customer, a person or a model writes can be markup.

function h(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter(Boolean));
  return element;
}

const TOOL_TITLES = {
  "tool-track_parcel": ({ order }) => `Track the parcel of order ${order}`,
  "tool-cancel_order": ({ order }) => `Cancel order ${order ?? ""}`,
  "tool-show_product": () => "Show a product",
  "tool-hand_off": () => "Ask for a person",
};
const TOOL_STATES = {
  "input-available": "Working…",
  "approval-requested": "Please confirm",
  "approval-responded": "Answered",
  "output-available": "Done",
  "output-denied": "Declined",
  "output-error": "Failed",
};

function drawCall(part) {
  const choice = (text, className, approved) =>
    Object.assign(h("button", className, text), { disabled: isBusy(), onclick: () => decide(part, approved) });
  const isAsked = part.state === "approval-requested";
  return h("div", `tool ${part.state}`,
    h("strong", "", TOOL_TITLES[part.type]?.(part.input) ?? part.type.slice("tool-".length)),
    h("span", "state", TOOL_STATES[part.state]),
    part.type === "tool-track_parcel" && part.output && h("p", "", part.output),
    isAsked && h("p", "", choice("Confirm", "primary", true), choice("Decline", "", false)));
}

const drawText = ({ text }) => text && h("p", "bubble", text);

function drawMessage(message) {
  const name = message.metadata?.name; // of a person of the team
  const parts = message.parts.map((part) => (part.toolCallId ? drawCall(part) : drawText(part)));
  return h("div", `message ${name ? "person" : message.role}`, name && h("span", "name", name), ...parts);
}

function statusLine() {
  if (chat.handoff?.person) return `You are talking to ${chat.handoff.person}.`;
  if (chat.handoff) return "A person will be with you shortly. You can keep writing.";
  return isBusy() ? "Writing…" : "";
}

// A message that has not changed keeps its element, and so its selection and focus.
function drawMessages() {
  const log = $("messages");
  chat.messages.forEach((message, index) => {
    const old = log.children[index];
    const print = JSON.stringify([message, message.parts.some((part) => part.approval) && isBusy()]);
    if (old?.print === print) return;
    const element = Object.assign(drawMessage(message), { print });
    if (old) old.replaceWith(element);
    else log.append(element);
  });
  while (log.children.length > chat.messages.length) log.lastChild.remove();
}

function draw() {
  const scroller = $("scroller");
  const followsEnd = chat.isSending || scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  drawMessages();
  $("welcome").hidden = chat.messages.length > 0;
  $("status").textContent = statusLine();
  $("error").hidden = !chat.error;
  $("error").firstChild.textContent = chat.error;
  $("retry").hidden = !chat.retry || isBusy();
  $("send").hidden = isBusy();
  $("stop").hidden = !isBusy();
  $("samples").hidden = Boolean(chat.handoff);
  for (const sample of $("samples").children) sample.disabled = isBusy();
  if (followsEnd) scroller.scrollTop = scroller.scrollHeight;
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (say($("text").value)) $("text").value = "";
};
for (const sample of $("samples").children) sample.onclick = () => say(sample.value);
$("retry").onclick = () => send(chat, chat.retry);
$("stop").onclick = stop;
addEventListener("hashchange", open);
open();
