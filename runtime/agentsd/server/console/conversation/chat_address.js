// The addresses at which Chat opens.

import { href } from "../address.js";

export const proposalChatAddress = (agent, proposal) =>
  `${href("agents", agent, "conversations", "default")}?${new URLSearchParams({ proposal })}`;
