// The addresses at which Chat opens.

import { href } from "../address.js";
import { newConversationId } from "./ids.js";

function address(agent, conversation, state) {
  const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString();
  return href("agents", agent, "conversations", conversation) + (query && `?${query}`);
}

// With `write`, a conversation in which nothing can be written gives way to one in which something can.
export const chatAddress = (agent, conversation = "default", side = "") =>
  address(agent, conversation, { write: 1, side });

export const newChatAddress = (agent, side = "") => address(agent, newConversationId(), { side });

// The `conversation` is the one to go back to.
export const proposalChatAddress = (agent, proposal, conversation = "default") =>
  address(agent, conversation, { proposal });
