// Takes an erased user's words out of what this browser keeps.

import { agentPath, get, userPath } from "../api.js";
import { allKeptUnder, discard, discardEach } from "./drafts.js";
import { dismissAll } from "./outbox.js";

// `conversations` are those that were stored of the user.
export function forgetUser(user, conversations = []) {
  discardEach((value) => value?.user === user);
  for (const { agent, id } of conversations) {
    dismissAll(agent, id);
    discard(["draft", agent, id]);
  }
}

// The journal does not name whom someone else has erased. It is a user of whom the daemon now knows nothing.
async function forgetErasedUsers() {
  const failed = allKeptUnder(["unanswered"]).filter((message) => message.user && message.failure?.status);
  const [erasure] = failed.length ? await get("api/events?kind=erased&limit=1") : [];
  for (const { agent, user } of failed.filter(({ written }) => erasure && written < Date.parse(erasure.time))) {
    const [stored, begun] = await Promise.all([
      get(userPath(user, { brief: true })),
      get(agentPath(agent, "unanswered")),
    ]);
    const isKnown = stored.conversations.length || stored.memories.length || begun.some((each) => each.user === user);
    if (isKnown) continue;
    forgetUser(user);
    dispatchEvent(new Event("acted"));
  }
}

addEventListener("news", ({ detail: events }) => {
  if (!events || events.some((event) => event.kind === "erased")) forgetErasedUsers().catch(() => {});
});
