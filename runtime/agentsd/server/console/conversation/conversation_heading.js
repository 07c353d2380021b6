// The top of a conversation's page: whose it is, what it is linked to, its summary and state, and Delete.

import { conversationPath, request } from "../api.js";
import { button, BY, confirm } from "../parts/actions.js";
import { count, h, href, link } from "../parts/dom.js";
import { callout, userLink } from "../parts/parts.js";
import { can } from "../session.js";
import { markdown } from "./markdown.js";
import { dismissAll } from "./outbox.js";

const LONG_ID = 36; // characters; those of customers' own tokens have more

const conversationLink = ({ agent, id }, text) => link(href("agents", agent, "conversations", id), text);

// `calls` are the tool calls that wait for a person, here and in its delegates' conversations.
export function drawHeading(agent, id, { total, user, caller, delegates, handoff, summary, state }, calls) {
  const facts = [
    total > 0 && count(total, "message"),
    user && ["with the user ", userLink(user)],
    caller && ["asked by ", conversationLink(caller, `${caller.agent}, in ${caller.id}`)],
    ...delegates.map((delegate) => ["delegated to ", conversationLink(delegate, delegate.agent)]),
    link(href("agents", agent, "conversations"), "All conversations"),
  ].filter(Boolean);
  const mayDelete = total > 0 && can("DELETE /api/agents/{name}/conversations/{conversation:path}");
  return [
    h("div.title", {},
      h("h1", {}, "Conversation ", h(`code.${id.length > LONG_ID ? "long" : ""}`, {}, id)),
      mayDelete && button("Delete", () => deleteConversation(agent, id, { total, delegates, handoff }, calls))),
    h("div.muted", {}, facts.map((fact, index) => [index > 0 && " · ", fact])),
    summary && drawSummary(summary),
    state && h("details.summary", { "data-key": "state" },
      h("summary", {}, "The graph's state"),
      h("pre", {}, JSON.stringify(state, null, 2))),
  ];
}

function drawSummary({ text, identifiers, through }) {
  return h("details.summary", { "data-key": "summary" },
    h("summary", {}, `Summary of the first ${count(through, "message")}`),
    h("p.muted", {}, "The agent reads this once those messages are too far back for it to see."),
    markdown(text),
    identifiers.length > 0 && h("p.muted", {}, `Kept word for word: ${identifiers.join(", ")}`));
}

function deleteConversation(agent, id, { total, delegates, handoff }, calls) {
  const messages = count(total, "message");
  const body = [
    h("p", {}, `This deletes ${messages}, with their images and ratings, and the conversation's own memories.`),
    delegates.length > 0 && h("p", {}, `What was said to ${delegates.map((each) => each.agent).join(", ")} goes too.`),
    calls.length > 0 && callout("warn", `This also drops ${count(calls.length, "waiting tool call")}`,
      `, which will never run: ${calls.map((call) => call.tool).join(", ")}.`),
    handoff && callout("warn", "This conversation was left to a person", ", who can then no longer answer in it."),
    h("p.note", {}, "It can't be undone. A turn that runs is waited for."),
  ];
  async function act() {
    const response = await request(conversationPath(agent, id), { method: "DELETE", body: JSON.stringify({ by: BY }) });
    dismissAll(agent, id);
    return response.json();
  }
  confirm({ title: `Delete the conversation ${id}`, body, verb: "Delete", act });
}
