// Makes the ids of conversations and messages that begin in the console, and tells from an id where it began.

const PREFIX = "console-";

// `crypto.randomUUID` is missing on a page that came over plain HTTP from another machine.
function randomHex(bytes) {
  const random = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const newConversationId = () => PREFIX + randomHex(5);
export const newIdempotencyKey = () => PREFIX + randomHex(16);
export const beganInConsole = (id) => id.startsWith(PREFIX);
export const isDelegates = (id) => id.startsWith("delegate:");
