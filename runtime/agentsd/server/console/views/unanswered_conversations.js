// The conversations that have no stored message yet: a first turn runs or has failed, or only a draft is written.

import { agentPath, get } from "../api.js";
import { stopButton } from "../conversation/conversation_notices.js";
import { allKeptUnder } from "../conversation/drafts.js";
import { Transcript } from "../conversation/transcript.js";
import { stillUnanswered } from "../conversation/unanswered_messages.js";
import { badge, count, fill, h, href, link, when } from "../parts/dom.js";
import { userLink } from "../parts/parts.js";

const UNFOLDED = 5;
const SLOW_SECONDS = 15; // On a busy agent, the quicker turns would keep the page jumping.

export function unansweredConversations(agent) {
  const element = h("div");
  const transcripts = new Map();
  let entries = [];

  // Since its page was left, a message may have been answered, or deleted with its conversation.
  async function sentFromHere() {
    const ids = new Set(allKeptUnder(["unanswered", agent]).map((message) => message.conversation));
    const sent = await Promise.all([...ids].map(async (id) => {
      const transcript = transcripts.get(id) ?? new Transcript(agent, id);
      transcripts.set(id, transcript);
      await transcript.update();
      const { running } = transcript.details;
      return stillUnanswered(agent, id, transcript.messages).map((message) => ({ ...message, running }));
    }));
    return sent.flat();
  }

  return {
    element,
    isEmpty: () => !entries.length,
    async load() {
      const [begun, sent] = await Promise.all([get(agentPath(agent, "unanswered")), sentFromHere()]);
      entries = merged(allKeptUnder(["draft", agent]), sent, begun);
    },
    show(isAllThereIs) {
      const shown = entries.filter((each) => isAllThereIs || each.text || !each.isQuick);
      fill(element, shown, () => shown.length > 0 && draw(agent, shown));
    },
  };
}

// One entry for each conversation. A message has more to tell than a draft, and the daemon knows best what happened.
function merged(drafts, sent, begun) {
  const byId = new Map();
  const add = (id, facts) => byId.set(id, { ...byId.get(id), ...facts, id });
  for (const { conversation, text } of drafts) {
    if (conversation && text.trim()) add(conversation, { text, isDraft: true });
  }
  for (const { conversation, text, failure, running } of sent) {
    add(conversation, { text, running, isDraft: false, failure: failure?.message });
  }
  for (const { id, running_seconds: seconds, ...failure } of begun) {
    const running = seconds !== null;
    const runsFor = running && (seconds < 60 ? "under a minute" : count(Math.floor(seconds / 60), "minute"));
    add(id, { ...failure, running, runsFor, isQuick: running && seconds < SLOW_SECONDS, isDraft: false });
  }
  return [...byId.values()];
}

function draw(agent, entries) {
  const list = (some) => h("ul.rows", {}, some.map((entry) => h("li", {}, row(agent, entry))));
  const others = entries.slice(UNFOLDED);
  return h("section.unanswered-conversations", {},
    h("h2", {}, "Not answered yet"),
    list(entries.slice(0, UNFOLDED)),
    others.length > 0 &&
      h("details", { "data-key": "more" }, h("summary", {}, `Show ${others.length} more`), list(others)));
}

function row(agent, { id, text, isDraft, running, runsFor, user, failure, failed }) {
  const state = running ? badge("being answered", "person") : isDraft ? badge("draft") : badge("no answer", "bad");
  const facts = [
    runsFor && `for ${runsFor}`,
    user && ["user ", userLink(user)],
    text && "written in this browser",
    !running && failed && when(failed),
  ];
  return h("div.heading", {},
    h("div.conversation-row", {},
      link(href("agents", agent, "conversations", id), h("bdi", {}, text ?? id)),
      !running && failure && h("p.problem", {}, failure),
      h("div.muted", {},
        state,
        facts.filter(Boolean).map((fact, at) => [at > 0 && " · ", fact]))),
    running && stopButton(agent, id));
}
