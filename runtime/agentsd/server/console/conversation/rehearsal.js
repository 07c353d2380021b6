// The page of a chat with a proposal. The daemon stores none of it, so this browser keeps it and sends it whole.

import { agentPath, get } from "../api.js";
import { button } from "../parts/actions.js";
import { empty, fill, h, href, link, when } from "../parts/dom.js";
import { rehearse } from "./chat.js";
import { chatAddress, proposalChatAddress } from "./chat_address.js";
import { composer } from "./composer.js";
import { discard, keep, kept } from "./drafts.js";
import { keyedChildren } from "./keyed_children.js";
import { markdown } from "./markdown.js";
import { plainText } from "./message_log.js";
import { followingEnd, scrollToEnd } from "./scrolling.js";
import { mayTryProposals, proposalIn, versionOf, versionPicker, versionsToChoose } from "./versions.js";

const ABOUT = "This is a rehearsal. No customer gets this version, tools with effects don't run, " +
  "and only this browser keeps the messages.";
const NOTHING_KEPT = { messages: [] };

// Without a proposal's `id` it goes on to the first that waits. `conversation` is the one to go back to.
export const rehearsalPage = (agent, id, conversation) => new RehearsalPage(agent, id, conversation);

class RehearsalPage {
  #id;
  #conversation;
  #place;
  #composer;
  #picker = versionPicker((version) => this.#choose(version));
  #proposal = null;
  #users = null;
  #streaming = null; // {reply, controller}
  #failure = "";
  #hasLeft = false;

  #heading = h("header");
  #log = h("div", { role: "log", "aria-label": "Messages" });
  #showLog = keyedChildren(this.#log);
  #state = h("div", { role: "status" });

  constructor(agent, id, conversation) {
    this.agent = agent;
    this.#id = id ?? "";
    this.#conversation = conversation;
    this.#place = ["rehearsal", agent, this.#id];
    this.#composer = composer(agent, ["rehearsal-draft", agent, this.#id], (text, user) => this.#send(text, user));
    this.#composer.element.hidden = true; // until the proposal is known to wait
    const foot = h("div.composer", {}, this.#picker.element, this.#composer.element);
    this.element = h("div.conversation", {}, this.#heading, this.#log, this.#state, foot);
  }

  async refresh() {
    const asked = [agentPath(this.agent), `api/proposals?${new URLSearchParams({ agent: this.agent })}`];
    const [status, proposals] = await Promise.all(asked.map((path) => get(path)));
    this.#users = status.commit ? (await get(agentPath(this.agent, "config"))).users : null;
    if (this.#hasLeft) return;
    const first = proposals.find((each) => each.state === "pending");
    if (!this.#id && first) return location.replace(proposalChatAddress(this.agent, first.id));
    this.#proposal = proposals.find((each) => each.id === this.#id) ?? null;
    this.#picker.show(mayTryProposals() ? versionsToChoose(status, proposals) : [], versionOf(this.#id));
    this.#draw();
  }

  leave() {
    this.#hasLeft = true;
    this.#streaming?.controller.abort();
  }

  #choose(version) {
    const proposal = proposalIn(version);
    location.hash = proposal
      ? proposalChatAddress(this.agent, proposal, this.#conversation)
      : chatAddress(this.agent, this.#conversation, version);
  }

  // {user, messages}. A message is {role, content, created}.
  get #chat() {
    return kept(this.#place) ?? NOTHING_KEPT;
  }

  #add(role, content, user = this.#chat.user) {
    keep(this.#place, { user, messages: [...this.#chat.messages, { role, content, created: new Date() }] });
  }

  #send(text, user) {
    this.#add("user", text, user);
    this.#answer();
    scrollToEnd();
  }

  // A message that is sent while a reply is written takes that reply's place.
  async #answer() {
    this.#streaming?.controller.abort();
    const stream = { reply: "", controller: new AbortController() };
    const { signal } = stream.controller;
    const { user, messages } = this.#chat;
    this.#streaming = stream;
    this.#failure = "";
    this.#draw();
    try {
      for await (const piece of rehearse(this.agent, messages, { version: versionOf(this.#id), user, signal })) {
        stream.reply += piece;
        stream.frame ??= requestAnimationFrame(() => {
          stream.frame = null;
          this.#draw();
        });
      }
      // Meanwhile it may have been begun anew, or erased with its user.
      if (!signal.aborted && this.#chat.messages.length === messages.length) this.#add("assistant", stream.reply);
    } catch (error) {
      if (!signal.aborted) this.#failure = error.message;
    }
    if (this.#streaming === stream) this.#streaming = null;
    this.#draw();
  }

  #startOver() {
    this.#streaming?.controller.abort();
    discard(this.#place);
    this.#draw();
    this.#composer.focus();
  }

  #whyClosed() {
    if (!mayTryProposals()) return "Your role can read proposals, but not chat with them.";
    if (!this.#id) return "Your role can chat only with proposals, and none waits.";
    if (!this.#proposal) return "This proposal no longer waits. History says what became of it.";
    return this.#proposal.state === "stale" ? "This proposal is out of date: what it edits has changed since." : null;
  }

  #draw() {
    if (this.#hasLeft) return;
    const { messages } = this.#chat;
    const closed = this.#whyClosed();
    const isUnanswered = messages.at(-1)?.role === "user";
    const state = { closed, isRunning: Boolean(this.#streaming), isUnanswered, failure: this.#failure };
    followingEnd(this.element, () => {
      fill(this.#heading, [this.#proposal?.summary, messages.length > 0], () => this.#drawHeading(messages));
      this.#showLog(this.#items(messages));
      fill(this.#state, state, () => this.#drawState(state));
      this.#composer.element.hidden = Boolean(closed);
      this.#composer.askForUser(messages.length ? null : this.#users);
    });
  }

  #drawHeading(messages) {
    return [
      h("div.title", {},
        h("h1", {}, "Chat with a proposal"),
        messages.length > 0 && button("Start over", () => this.#startOver())),
      h("div.muted", {},
        this.#proposal && [h("bdi", {}, this.#proposal.summary), " · ", link(href("waiting"), "Review it"), " · "],
        link(href("agents", this.agent), "History")),
      this.#proposal && h("p.rehearsal-note", {}, ABOUT),
    ];
  }

  #items(messages) {
    const by = `by the proposal ${this.#id.slice(0, 7)}`;
    const draw = ({ role, content, created }) => [
      role === "user" ? plainText(content) : content ? markdown(content) : h("p.muted", {}, "The reply was empty."),
      h("div.about.muted", {}, when(created), role === "assistant" && h("span.written-by", {}, by)),
    ];
    const toItem = (data, at) => ({ key: `${at} ${data.role}`, tag: `div.message.${data.role}`, data, draw });
    const items = messages.map(toItem);
    const reply = this.#streaming?.reply;
    if (reply) items.push({ key: "writing", tag: "div.message.assistant.writing", data: reply, draw: markdown });
    return items;
  }

  #drawState({ closed, isRunning, isUnanswered, failure }) {
    if (closed) return empty(closed);
    if (isRunning) {
      const stop = button("Stop", () => this.#streaming?.controller.abort(), "again or stop");
      return h("div.chat-notice.running", {}, h("span", {}, "The proposal is answering…"), stop);
    }
    return isUnanswered && h("div.failed", {},
      h("p.problem", {}, h("strong", {}, "Not answered"), failure && `: ${failure}`),
      button("Send again", () => this.#answer(), "again or stop"));
  }
}
