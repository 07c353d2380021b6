// Sends a message, and yields the reply as it is written.

import { ApiError, dataLines, request, utf8 } from "../api.js";

const CONNECTION_LOST = "The connection to the daemon was lost.";

// Sent again with the same `key`, a message takes up its earlier turn, so that nothing runs twice.
export async function* chat(agent, conversation, text, { key, user, signal } = {}) {
  const body = JSON.stringify({ model: agent, messages: [{ role: "user", content: text }], stream: true, user });
  const headers = { "X-Conversation-Id": utf8(conversation) };
  if (key) headers["Idempotency-Key"] = key;
  const response = await request("v1/chat/completions", { method: "POST", body, headers, signal });
  for await (const data of dataLines(response)) {
    if (data === "[DONE]") return;
    const { error, choices } = JSON.parse(data);
    if (error) throw new ApiError(error.message, error.code === "unavailable" ? 503 : 500);
    yield choices[0]?.delta.content ?? "";
  }
  throw new ApiError(CONNECTION_LOST, 0);
}
