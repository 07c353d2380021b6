// Sends a message, and yields the reply as it is written.

import { ApiError, dataLines, request, utf8 } from "../api.js";

const CONNECTION_LOST = "The connection to the daemon was lost.";

// Sent again with the same `key`, a message takes up its earlier turn, so that nothing runs twice.
export function chat(agent, conversation, text, { key, ...options }) {
  const headers = { "X-Conversation-Id": utf8(conversation), "Idempotency-Key": key };
  return reply(agent, [{ role: "user", content: text }], headers, options);
}

// Nothing is stored of a rehearsal, so it sends all of its `messages` each time.
export function rehearse(agent, messages, options) {
  return reply(agent, messages.map(({ role, content }) => ({ role, content })), {}, options);
}

async function* reply(agent, messages, ownHeaders, { version, user, signal }) {
  const body = JSON.stringify({ model: agent, messages, stream: true, user });
  const headers = version ? { ...ownHeaders, "X-Agentsd-Revision": version } : ownHeaders;
  const response = await request("v1/chat/completions", { method: "POST", body, headers, signal });
  for await (const data of dataLines(response)) {
    if (data === "[DONE]") return;
    const { error, choices } = JSON.parse(data);
    if (error) throw new ApiError(error.message, error.code === "unavailable" ? 503 : 500);
    yield choices[0]?.delta.content ?? "";
  }
  throw new ApiError(CONNECTION_LOST, 0);
}
