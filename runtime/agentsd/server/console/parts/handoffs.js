// Conversations that are left to a person, as they are listed.

import { badge, h, href, link, when } from "./dom.js";
import { userLink } from "./parts.js";

export const isUntaken = (handoff) => handoff.person === null;

export function handoffCard(handoff) {
  const { agent, id, user, reason, person, since, updated } = handoff;
  const address = href("agents", agent, "conversations", id);
  const who = person ? badge([h("bdi", {}, person), " has it"], "person") : badge("nobody has taken it", "warn");
  return h(`div.request.handoff.${person ? "taken" : ""}`, {},
    h("div.heading", {},
      h("div", {},
        h("strong", {}, "Conversation", user && [" with ", userLink(user)]), " ", who,
        h("div.muted", {},
          link(href("agents", agent), agent), ", left to a person since ", when(since),
          ". The last message came at ", when(updated))),
      h("a.button", { href: address, "data-key": address }, "Open the conversation")),
    reason && h("p.reason", {}, h("q", { dir: "auto" }, reason)));
}
