// The conversations of an agent, found by what was said in them.

import { agentPath } from "../api.js";
import { newChatAddress } from "../conversation/chat_address.js";
import { mayChat } from "../conversation/versions.js";
import { button } from "../parts/actions.js";
import { badge, count, h, href, link, when } from "../parts/dom.js";
import { highlighted, pagedList } from "../parts/paged_list.js";
import { userLink } from "../parts/parts.js";
import { unansweredConversations } from "./unanswered_conversations.js";

export function conversationsTab(name) {
  function startConversation() {
    location.hash = newChatAddress(name);
  }
  const unanswered = unansweredConversations(name);
  const stored = pagedList({
    path: agentPath(name, "conversations"),
    parameters: { prefix: true },
    searchLabel: "Search what was said, a user or an id",
    filter: { label: "Badly rated", name: "rated", value: "bad" },
    actions: mayChat() && button("New conversation", startConversation),
    noun: { one: "conversation", many: "conversations" },
    row: (conversation, query) => conversationRow(conversation, { query }),
    nothing: (state) => whyEmpty(state, unanswered.isEmpty()),
  });
  return {
    element: h("div", {}, unanswered.element, stored.element),
    async refresh() {
      await unanswered.load();
      await stored.refresh();
      unanswered.show(stored.isEmpty());
    },
  };
}

function whyEmpty({ query, filtered }, isUntried) {
  if (query) return filtered ? "No badly rated conversation has those words." : "No conversation has those words.";
  if (filtered) return "No conversation has been rated badly.";
  return isUntried ? "Nobody has talked to it yet." : "No conversation has had an answer yet.";
}

export function conversationRow(conversation, { query = "", onUserPage = false }) {
  const { agent, id, user, preview, snippet, seq } = conversation;
  const address = href("agents", agent, "conversations", id) + (seq ? `?at=${seq}` : "");
  const title = link(address, highlighted(preview.trim() || "(no text)", query));
  title.dir = "auto";
  return h("div.conversation-row", {},
    title,
    snippet && snippet !== preview && h("p.snippet", { dir: "auto" }, highlighted(snippet, query)),
    h("div.muted", {},
      ratingBadge(conversation.lowest_score),
      onUserPage && [link(href("agents", agent, "conversations"), agent), " · "],
      !onUserPage && user && ["user ", userLink(user), " · "],
      h("bdi", {}, id),
      ` · ${count(conversation.messages, "message")} · `,
      when(conversation.updated)));
}

function ratingBadge(lowestScore) {
  if (lowestScore === null) return null;
  return lowestScore < 0.5 ? badge("rated badly", "bad") : badge("rated well", "good");
}
