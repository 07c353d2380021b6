// What is true of a conversation now, said above the box for messages: it runs, it waits, or it can't be written in.

import { agentPath, post } from "../api.js";
import { button, resume } from "../parts/actions.js";
import { count, h, href, link, toast } from "../parts/dom.js";
import { can } from "../session.js";
import { beganInConsole, newConversationId } from "./ids.js";

const readOnlyBecause = (reason) => `${reason}. It can be read here, but not joined.`;

// Why no message can be sent here, or null if one can. `users` is that key of the agent's configuration.
export function whyReadOnly(id, details, { status, users }) {
  if (!can("POST /v1/chat/completions")) return "Your role can read conversations, but not write in them.";
  if (!status) return "This agent is gone. Its conversations can still be read.";
  if (details.caller) return readOnlyBecause("Another agent speaks in this conversation");
  if (details.shared && !beganInConsole(id)) return readOnlyBecause("This conversation belongs to its users");
  if (details.user && !beganInConsole(id)) return readOnlyBecause("This conversation belongs to a user");
  if (id.startsWith("chat:")) return readOnlyBecause("This conversation came from an app with a chat token");
  const canNameUser = beganInConsole(id) && (!details.total || details.user);
  if (users?.required && !canNameUser) return "This agent talks only to users. Start a conversation to speak as one.";
  return null;
}

export function drawNotices(agent, id, { isRunning, suspended, waitingCalls, readOnly, mayStartAnother }) {
  function startAnother() {
    location.hash = href("agents", agent, "conversations", newConversationId());
  }
  const mayResume = can("POST /api/agents/{name}/resume");
  const mayStop = can("POST /api/agents/{name}/stop");
  return [
    suspended && notice("warn",
      [h("strong", {}, `${agent} is suspended`), ` by ${suspended.by}`, suspended.reason && `: ${suspended.reason}`],
      mayResume && button("Resume", () => resume(agent))),
    waitingCalls > 0 && notice("warn",
      `${count(waitingCalls, "tool call")} ${waitingCalls === 1 ? "waits" : "wait"} for a person.`,
      link("#/waiting", "Review")),
    isRunning && notice("running", "A turn is running…", mayStop && button("Stop", () => stop(agent, id))),
    readOnly && notice("read-only", readOnly, mayStartAnother && button("New conversation", startAnother)),
  ];
}

const notice = (kind, text, action) => h(`div.chat-notice.${kind}`, {}, h("span", {}, text), action);

async function stop(agent, conversation) {
  try {
    const outcome = await post(agentPath(agent, "stop"), { conversation });
    if (!outcome.changed) toast("No turn is running.");
    dispatchEvent(new Event("acted"));
  } catch (error) {
    toast(error.message);
  }
}
