// The page of one conversation. It loads what is true now, and draws its parts from that.

import { keepViewState, viewState } from "../address.js";
import { agentPath, get } from "../api.js";
import { button } from "../parts/actions.js";
import { count, empty, fill, h, toast } from "../parts/dom.js";
import { can } from "../session.js";
import { ChangesBetween } from "./change_markers.js";
import { newChatAddress, proposalChatAddress } from "./chat_address.js";
import { composer } from "./composer.js";
import { drawHeading } from "./conversation_heading.js";
import { drawNotices, whyReadOnly } from "./conversation_notices.js";
import { handoffRights } from "./handoff.js";
import { beganInConsole } from "./ids.js";
import { keyedChildren } from "./keyed_children.js";
import { keyOfMessage, logItems } from "./message_log.js";
import { isStreaming, outboxEvents, sendNew } from "./outbox.js";
import { rehearsalPage } from "./rehearsal.js";
import { followingEnd, scrollToEnd } from "./scrolling.js";
import { Transcript } from "./transcript.js";
import { stillUnanswered, unansweredItems } from "./unanswered_messages.js";
import { mayChat, mayTryProposals, proposalIn, versionPicker, versionsToChoose } from "./versions.js";

const POLL_MS = 1000; // while a turn runs: the journal has no news of its messages, nor of one that leaves the queue
const REDRAW_MS = 80; // while a reply streams

export function conversationPage(name, id) {
  const proposal = viewState().get("proposal");
  const hasOnlyProposals = viewState().has("write") && mayTryProposals() && !mayChat();
  return proposal || hasOnlyProposals ? rehearsalPage(name, proposal, id) : new ConversationPage(name, id);
}

// In the address, `at` is a message that a search has found, `from` the earliest that is shown, and `side` the version
// that is to answer.
class ConversationPage {
  #id;
  #transcript;
  #changes;
  #composer;
  #foundSeq = Number(viewState().get("at")) || null;
  #serving = { status: null, users: null }; // the agent's status, and the `users` of its configuration
  #calls = []; // those that wait for a person, in any conversation
  #versions = [];
  #side = viewState().get("side") ?? "";
  #cameToWrite = viewState().has("write");
  #firstFailure = null; // the daemon's entry, if the first turn has failed and so nothing is stored
  #isReachable = true;

  #heading = h("header");
  #earlier = h("div.earlier");
  #log = h("div", { role: "log", "aria-label": "Messages" });
  #unanswered = h("div.unanswered");
  #picker = versionPicker((version) => this.#choose(version));
  #nothing = h("div");
  #notices = h("div", { role: "status" });
  #showLog = keyedChildren(this.#log);
  #showUnanswered = keyedChildren(this.#unanswered);
  #logElements = new Map();

  #lastLoad = Promise.resolve();
  #awaitedLoads = 0; // those that are to bring a reply which was streamed
  #pollTimer = null;
  #redrawTimer = null;
  #whileOpen = new AbortController();

  constructor(agent, id) {
    this.agent = agent;
    this.#id = id;
    const earliest = this.#foundSeq ?? Number(viewState().get("from"));
    this.#transcript = new Transcript(agent, id, Number.isInteger(earliest) && earliest > 0 ? earliest : Infinity);
    this.#changes = new ChangesBetween(agent);
    this.#composer = composer(agent, ["draft", agent, id], (text, user) => this.#send(text, user));
    const foot = h("div.composer", {}, this.#notices, this.#picker.element, this.#composer.element);
    const parts = [this.#heading, this.#earlier, this.#log, this.#unanswered, this.#nothing, foot];
    this.element = h("div.conversation", {}, parts);
    this.#onOutbox("began", () => this.#afterSendBegan());
    this.#onOutbox("piece", () => this.#drawSoon());
    this.#onOutbox("answered", () => this.#afterAnswer());
    this.#onOutbox("failed", () => this.#afterFailure());
  }

  // One load at a time, so that an older answer never replaces a newer one.
  refresh() {
    const load = this.#lastLoad.then(() => this.#loadAndDraw());
    this.#lastLoad = load.catch(() => {});
    return load;
  }

  leave() {
    this.#whileOpen.abort();
    clearTimeout(this.#pollTimer);
    clearTimeout(this.#redrawTimer);
  }

  #onOutbox(type, listener) {
    const ifOurs = ({ detail }) => detail.agent === this.agent && detail.conversation === this.#id && listener();
    outboxEvents.addEventListener(type, ifOurs, { signal: this.#whileOpen.signal });
  }

  #send(text, givenUser) {
    const { user, total } = this.#transcript.details;
    const about = { user: user ?? givenUser, version: this.#side, followsStored: total > 0 };
    sendNew({ agent: this.agent, conversation: this.#id, text, ...about });
    scrollToEnd();
  }

  #choose(version) {
    if (proposalIn(version)) {
      location.hash = proposalChatAddress(this.agent, proposalIn(version), this.#id);
    } else {
      this.#side = version;
      this.#keepInAddress();
    }
  }

  #afterSendBegan() {
    this.#draw();
    this.#pollSoon();
  }

  #afterFailure() {
    this.#draw();
    dispatchEvent(new Event("acted"));
  }

  // The streamed reply stays in view until the stored one can take its place.
  async #afterAnswer() {
    this.#awaitedLoads += 1;
    await this.refresh().catch(() => {});
    this.#awaitedLoads -= 1;
    this.#draw();
  }

  async #loadAndDraw() {
    if (this.#whileOpen.signal.aborted) return;
    try {
      await this.#load();
      this.#isReachable = true;
    } catch (error) {
      this.#isReachable = error.status !== 0;
      throw error;
    } finally {
      this.#draw();
    }
    if (this.#cameToWrite) this.#goWhereOneCanWrite();
    if (this.#transcript.details.running) this.#pollSoon();
    if (this.#foundSeq) requestAnimationFrame(() => this.#revealFoundMessage());
  }

  #goWhereOneCanWrite() {
    this.#cameToWrite = false;
    if (this.#whileOpen.signal.aborted) return;
    const isReadOnly = whyReadOnly(this.#id, this.#transcript.details, this.#serving);
    if (isReadOnly && mayChat() && this.#serving.status) location.replace(newChatAddress(this.agent, this.#side));
    else this.#keepInAddress();
  }

  async #load() {
    const [status, calls] = await Promise.all([get(agentPath(this.agent)).catch(nullIfGone), get("api/calls")]);
    const isSameCommit = status?.commit === this.#serving.status?.commit;
    const users = isSameCommit || !status?.commit ? this.#serving.users : await this.#usersOfAgent();
    this.#serving = { status, users };
    this.#calls = calls;
    await Promise.all([this.#transcript.update(), this.#loadVersions(status)]);
    const begun = status && !this.#transcript.details.total ? await get(agentPath(this.agent, "unanswered")) : [];
    this.#firstFailure = begun.find((each) => each.id === this.#id && each.failure) ?? null;
    const commits = this.#transcript.messages.map((message) => message.commit);
    await this.#changes.learn([...commits, this.#servingCommit()].filter(Boolean));
  }

  async #loadVersions(status) {
    const hasProposals = mayChat() && status?.proposals.length > 0;
    const proposals = hasProposals ? await get(`api/proposals?${new URLSearchParams({ agent: this.agent })}`) : [];
    this.#versions = versionsToChoose(status, proposals);
    if (!this.#versions.some(([version]) => version === this.#side)) this.#side = ""; // Its rollout has ended.
  }

  // The calls that wait in any of these conversations, each given as {agent, id}.
  #callsIn(...conversations) {
    const isIn = (call) => conversations.some(({ agent, id }) => call.agent === agent && call.conversation === id);
    return this.#calls.filter(isIn);
  }

  get #waitingCalls() {
    return this.#callsIn({ agent: this.agent, id: this.#id }).filter((call) => call.state === "pending");
  }

  async #usersOfAgent() {
    return (await get(agentPath(this.agent, "config"))).users;
  }

  // The commit that will answer next. In a rollout, or beside a held edit, that may be either of two.
  #servingCommit() {
    const { status } = this.#serving;
    return status?.rollout || status?.held ? null : status?.commit;
  }

  #pollSoon() {
    clearTimeout(this.#pollTimer);
    if (document.hidden) return;
    this.#pollTimer = setTimeout(() => this.refresh().catch(() => {}), POLL_MS);
  }

  #drawSoon() {
    this.#redrawTimer ??= setTimeout(() => {
      this.#redrawTimer = null;
      this.#draw();
    }, REDRAW_MS);
  }

  #draw() {
    if (!this.#transcript.details || this.#awaitedLoads || this.#whileOpen.signal.aborted) return;
    followingEnd(this.element, () => this.#drawParts());
  }

  #drawParts() {
    const { details, messages, skipped } = this.#transcript;
    const unanswered = stillUnanswered(this.agent, this.#id, messages);
    const isRunning = unanswered.some(isStreaming) || (details.running && this.#isReachable);

    const calls = this.#callsIn({ agent: this.agent, id: this.#id }, ...details.delegates);
    const heading = () => drawHeading(this.agent, this.#id, details, calls);
    fill(this.#heading, { ...details, running: null, calls }, heading);
    fill(this.#earlier, skipped, () => skipped > 0 && [
      button("Show earlier messages", () => this.#showEarlier()),
      h("span.muted", {}, `${count(skipped, "message")} before these`),
    ]);
    this.#drawMessages(messages, unanswered, isRunning);
    const isEmpty = !messages.length && !unanswered.length && !isRunning;
    fill(this.#nothing, isEmpty && this.#whyEmpty(), (text) => text && empty(text));
    this.#drawFoot(isRunning);
  }

  #whyEmpty() {
    if (this.#firstFailure) return `The first message got no answer, and is not stored: ${this.#firstFailure.failure}`;
    return this.#transcript.wasDeleted ? "This conversation was deleted." : "Nothing has been said here yet.";
  }

  #drawMessages(stored, unanswered, isRunning) {
    const canResendLast = unanswered.some((message) => message.key === stored.at(-1)?.idempotency_key);
    this.#logElements = this.#showLog(logItems(stored, {
      agent: this.agent,
      conversation: this.#id,
      details: this.#transcript.details,
      changes: this.#changes,
      waitingCalls: this.#waitingCalls,
      servingCommit: this.#servingCommit(),
      mayConfirm: !whyReadOnly(this.#id, this.#transcript.details, this.#serving) && can("POST /v1/calls/{call}"),
      isLastTurnOpen: this.#transcript.details.running || canResendLast,
    }));
    const context = {
      stored,
      isRunning,
      isSuspended: Boolean(this.#serving.status?.suspended),
      isReachable: this.#isReachable,
      onDismiss: () => this.#draw(),
    };
    this.#showUnanswered(unanswered.flatMap((message) => unansweredItems(message, context)));
  }

  #drawFoot(isRunning) {
    const { details } = this.#transcript;
    const { status, users } = this.#serving;
    const rights = handoffRights(this.#id, details, status);
    const readOnly = whyReadOnly(this.#id, details, this.#serving, rights.mayTakeOver);
    const state = {
      ...rights,
      handoff: details.handoff,
      isRunning,
      readOnly,
      suspended: status?.suspended,
      waitingCalls: this.#waitingCalls.length,
      mayStartAnother: Boolean(status) && mayChat(),
    };
    fill(this.#notices, state, () => drawNotices(this.agent, this.#id, state));
    this.#composer.element.hidden = Boolean(readOnly) && !rights.mayReply;
    this.#composer.answerCustomer(rights.mayReply);
    this.#composer.askForUser(!details.total && beganInConsole(this.#id) ? users : null);
    this.#picker.show(readOnly || details.handoff ? [] : this.#versions, this.#side);
  }

  async #showEarlier() {
    const firstShown = this.#log.querySelector(".message") ?? this.#log.lastChild;
    const topBefore = firstShown?.getBoundingClientRect().top;
    this.#transcript.showEarlier();
    await this.refresh().catch((error) => toast(error.message));
    if (firstShown?.isConnected) scrollBy(0, firstShown.getBoundingClientRect().top - topBefore);
    this.#keepPlaceInAddress();
  }

  #keepPlaceInAddress() {
    this.#keepInAddress(this.#transcript.skipped + 1);
  }

  #keepInAddress(from = viewState().get("from")) {
    if (!this.#whileOpen.signal.aborted) keepViewState({ from, side: this.#side });
  }

  #revealFoundMessage() {
    if (!this.element.isConnected || !this.#foundSeq) return;
    // A tool's result has no element of its own, so the nearest message before it stands in.
    const upToFound = this.#transcript.messages.filter((message) => message.seq <= this.#foundSeq);
    const element = upToFound.map((message) => this.#logElements.get(keyOfMessage(message))).findLast(Boolean);
    element?.classList.add("found");
    element?.scrollIntoView({ block: "center" });
    this.#foundSeq = null;
    this.#keepPlaceInAddress();
  }
}

function nullIfGone(error) {
  if (error.status === 404) return null;
  throw error;
}
