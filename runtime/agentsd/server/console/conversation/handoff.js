// Takes a conversation over from its agent, answers the customer as a person, and hands it back.

import { agentPath, post } from "../api.js";
import { BY, confirm } from "../parts/actions.js";
import { h } from "../parts/dom.js";
import { can, me } from "../session.js";
import { keep, kept } from "./drafts.js";
import { isDelegates } from "./ids.js";

const NAME_PLACE = ["name"];
const NAME_LABEL = "Your name, which the customer reads";
const LONGEST_NAME = 64;

// The name that the customer reads. Null until it has been asked for, unless the token has one.
export const myName = () => me.name ?? kept(NAME_PLACE);

// What whoever is signed in may do about a conversation. `status` is its agent's, or null if that is gone.
export function handoffRights(id, { total, handoff }, status) {
  const isPossible = total > 0 && Boolean(status) && !isDelegates(id);
  const isMine = Boolean(handoff?.person) && handoff.person === myName();
  return {
    mayTakeOver: isPossible && !isMine && can("POST /api/agents/{name}/take_over"),
    mayReply: isPossible && Boolean(handoff) && can("POST /api/agents/{name}/reply"),
    mayHandBack: Boolean(handoff) && can("POST /api/agents/{name}/hand_back"),
  };
}

export function takeOver(agent, conversation, handoff) {
  const explain = handoff?.person
    ? `${handoff.person} has it now.`
    : "The agent does not answer in it until it is handed back.";
  confirmWithName({
    title: "Take this conversation over",
    body: h("p.muted", {}, explain, myName() && ` The customer reads that ${myName()} has it.`),
    verb: "Take over",
    act: (by) => post(agentPath(agent, "take_over"), { conversation, by }),
  });
}

// Calls `onSent` once the reply is stored, which is never if a name is asked for and none is given.
export async function replyAsPerson(agent, conversation, text, onSent) {
  async function act(by) {
    const outcome = await post(agentPath(agent, "reply"), { conversation, by, text });
    onSent();
    return outcome;
  }
  if (myName()) await act(myName());
  else confirmWithName({ title: "Reply to the customer", body: h("p", { dir: "auto" }, text), verb: "Reply", act });
}

export function handBack(agent, conversation) {
  confirm({
    title: `Hand this conversation back to ${agent}`,
    body: h("p.muted", {}, "It answers the customer's next message, and reads all that was said here."),
    verb: "Hand back",
    act: () => post(agentPath(agent, "hand_back"), { conversation, by: myName() ?? BY }),
  });
}

export function changeName() {
  const body = h("p.muted", {}, "Replies that you have sent keep the name that they have.");
  const act = (typed) => ({ message: `You reply as ${rememberName(typed)}` });
  confirm({ title: "Reply under another name", body, verb: "Change", reason: NAME_LABEL, act });
}

function confirmWithName({ act, ...dialog }) {
  const name = myName();
  confirm({ ...dialog, reason: !name && NAME_LABEL, act: (typed) => act(name ?? rememberName(typed)) });
}

function rememberName(typed) {
  const name = typed.trim().replace(/\s+/g, " ");
  if (!name || name.length > LONGEST_NAME) throw new Error(`A name is 1 to ${LONGEST_NAME} characters.`);
  keep(NAME_PLACE, name);
  return name;
}
