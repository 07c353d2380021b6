// The conversations that have no stored message yet: a first turn runs or has failed, or only a draft is written.

import { agentPath, get } from "../api.js";
import { stopButton } from "../conversation/conversation_notices.js";
import { allKeptUnder } from "../conversation/drafts.js";
import { badge, count, fill, h, href, link, when } from "../parts/dom.js";
import { userLink } from "../parts/parts.js";

const UNFOLDED = 5;
const SLOW_SECONDS = 15; // On a busy agent, the quicker turns would keep the page jumping.

export function unansweredConversations(agent) {
  const element = h("div");
  let entries = [];
  return {
    element,
    isEmpty: () => !entries.length,
    async load() {
      entries = withWhatIsKept(agent, await get(agentPath(agent, "unanswered")));
    },
    show(isAllThereIs) {
      const shown = entries.filter((each) => isAllThereIs || each.text || !each.isQuick);
      fill(element, shown, () => shown.length > 0 && draw(agent, shown));
    },
  };
}

// The daemon's entries, with what was written in this browser. A message has more to tell than a draft.
function withWhatIsKept(agent, begun) {
  const byId = new Map();
  const add = (id, facts) => byId.set(id, { ...byId.get(id), ...facts, id });
  for (const { conversation, text } of allKeptUnder(["draft", agent])) {
    if (conversation && text.trim()) add(conversation, { text, isDraft: true });
  }
  for (const { conversation, text, failure } of allKeptUnder(["unanswered", agent])) {
    add(conversation, { text, isDraft: false, failure: failure?.message });
  }
  for (const { id, running_seconds: seconds, ...failure } of begun) {
    const running = seconds !== null && (seconds < 60 ? "under a minute" : count(Math.floor(seconds / 60), "minute"));
    add(id, { ...failure, running, isQuick: running && seconds < SLOW_SECONDS, isDraft: false });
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

function row(agent, { id, text, isDraft, running, user, failure, failed }) {
  const state = running ? badge("being answered", "person") : isDraft ? badge("draft") : badge("no answer", "bad");
  const facts = [
    running && `for ${running}`,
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
