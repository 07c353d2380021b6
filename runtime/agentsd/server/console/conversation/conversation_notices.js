// What is true of a conversation now, said above the box for messages: it runs, it waits, or it can't be written in.

import { agentPath, post } from "../api.js";
import { button, resume } from "../parts/actions.js";
import { count, h, link, toast, when } from "../parts/dom.js";
import { can } from "../session.js";
import { newChatAddress } from "./chat_address.js";
import { handBack, takeOver } from "./handoff.js";
import { beganInConsole } from "./ids.js";
import { mayChat } from "./versions.js";

// Why no message can be sent to the agent here, or null if one can. `users` is that key of its configuration.
export function whyReadOnly(id, details, { status, users }, mayTakeOver) {
  const whatIsLeft = mayTakeOver ? "Take it over to answer as a person." : "It can be read here, but not joined.";
  const readOnlyBecause = (reason) => `${reason}. ${whatIsLeft}`;
  if (!mayChat()) {
    if (mayTakeOver) return readOnlyBecause("The agent has this conversation");
    return "Your role can read conversations, but not write in them.";
  }
  if (!status) return "This agent is gone. Its conversations can still be read.";
  if (details.caller) return readOnlyBecause("Another agent speaks in this conversation");
  if (details.shared && !beganInConsole(id)) return readOnlyBecause("This conversation belongs to its users");
  if (details.user && !beganInConsole(id)) return readOnlyBecause("This conversation belongs to a user");
  if (id.startsWith("chat:")) return readOnlyBecause("This conversation came from an app with a chat token");
  const canNameUser = beganInConsole(id) && (!details.total || details.user);
  if (users?.required && !canNameUser) return "This agent talks only to users. Start a conversation to speak as one.";
  return null;
}

export function drawNotices(agent, id, state) {
  const { isRunning, suspended, waitingCalls, readOnly, mayStartAnother, handoff, mayTakeOver, mayHandBack } = state;
  function startAnother() {
    location.hash = newChatAddress(agent);
  }
  const mayResume = can("POST /api/agents/{name}/resume");
  const take = mayTakeOver && button("Take over", () => takeOver(agent, id, handoff));
  const back = mayHandBack && button("Hand back", () => handBack(agent, id));
  const another = mayStartAnother && button("New conversation", startAnother);
  return [
    suspended && notice("warn",
      [h("strong", {}, `${agent} is suspended`), ` by ${suspended.by}`, suspended.reason && `: ${suspended.reason}`],
      mayResume && button("Resume", () => resume(agent))),
    waitingCalls > 0 && notice("warn",
      `${count(waitingCalls, "tool call")} ${waitingCalls === 1 ? "waits" : "wait"} for a person.`,
      link("#/waiting", "Review")),
    isRunning && notice("running", "A turn is running…", stopButton(agent, id)),
    handoff && notice(`handoff.${handoff.person ? "" : "warn"}`, whoHas(handoff), buttons(take, back)),
    !handoff && readOnly && notice("read-only", readOnly, buttons(take, another)),
    !handoff && !readOnly && take && h("div.take-over", {}, take),
  ];
}

function whoHas({ person, reason, since }) {
  const who = person ? [h("bdi", {}, person), " has this conversation"] : "This conversation waits for a person";
  const why = reason && [": ", h("q", { dir: "auto" }, reason)];
  return [h("strong", {}, who), h("div.muted", {}, "Left to a person at ", when(since), why)];
}

const buttons = (...each) => each.some(Boolean) && h("div.buttons", {}, each);

const notice = (kind, text, action) => h(`div.chat-notice.${kind}`, {}, h("span", {}, text), action);

export const stopButton = (agent, id) =>
  can("POST /api/agents/{name}/stop") && button("Stop", () => stop(agent, id), `stop ${id}`);

async function stop(agent, conversation) {
  try {
    const outcome = await post(agentPath(agent, "stop"), { conversation });
    if (!outcome.changed) toast("No turn is running.");
    dispatchEvent(new Event("acted"));
  } catch (error) {
    toast(error.message);
  }
}
