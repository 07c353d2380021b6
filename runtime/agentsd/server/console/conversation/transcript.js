// The browser's copy of the end of a conversation. It follows the store, also through a deletion.

import { conversationPath, get } from "../api.js";

const PAGE_SIZE = 200;
const LARGEST_PAGE = 1000;
const PAST_THE_END = 2 ** 31 - 1;

export const isAnswer = (message) => message.role === "assistant" && !message.tool_calls;

export class Transcript {
  messages = [];
  details = null; // all that the route tells beside the messages
  skipped = null; // how many earlier messages are not loaded
  wasDeleted = false;
  #agent;
  #id;
  #reachBackTo;
  #loadedVersion = null;

  // It begins with the last page, or earlier if that is needed to have the message numbered `reachBackTo`.
  constructor(agent, id, reachBackTo = Infinity) {
    this.#agent = agent;
    this.#id = id;
    this.#reachBackTo = reachBackTo;
  }

  showEarlier() {
    this.#reachBackTo = Math.max(1, this.skipped + 1 - PAGE_SIZE);
  }

  // Any change loads all again, since a client can take back old messages and an id can be used anew.
  async update() {
    const details = await this.#page(PAST_THE_END, 1);
    const hasShrunk = details.total < (this.details?.total ?? 0);
    const lastPageBegins = Math.max(0, details.total - PAGE_SIZE);
    const usual = this.skipped === null || hasShrunk ? lastPageBegins : this.skipped;
    const skipped = Math.min(usual, this.#reachBackTo - 1);
    const version = `${skipped} ${details.total} ${details.updated}`;
    if (version !== this.#loadedVersion) this.messages = details.total ? await this.#messagesAfter(skipped) : [];
    this.wasDeleted = !details.total && (hasShrunk || this.wasDeleted);
    this.#loadedVersion = version;
    this.details = details;
    this.skipped = skipped;
  }

  async #messagesAfter(skipped) {
    const messages = [];
    let after = skipped;
    while (after !== null) {
      const page = await this.#page(after, LARGEST_PAGE);
      messages.push(...page.messages);
      after = page.messages.length ? page.next : null;
    }
    return messages;
  }

  #page(after, limit) {
    return get(conversationPath(this.#agent, this.#id, { after, limit, allow_empty: true }));
  }
}
