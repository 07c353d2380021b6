// Keeps in the browser what a person has written and the daemon does not have yet. Signing out deletes it.

import { signedIn } from "../api.js";

const PREFIX = "agentsd-written:";
const overflow = new Map(); // what did not fit into the browser's storage, which lasts until the page is closed

// `place` is a list of names, such as ["draft", agent, conversation].
const keyOf = (place) => PREFIX + place.map((name) => `${encodeURIComponent(name)}/`).join("");

const read = (key) => overflow.get(key) ?? JSON.parse(localStorage.getItem(key));

function keysUnder(prefix) {
  const keys = new Set([...Object.keys(localStorage), ...overflow.keys()]);
  return [...keys].filter((key) => key.startsWith(prefix));
}

function removeUnder(prefix) {
  for (const key of keysUnder(prefix)) {
    overflow.delete(key);
    localStorage.removeItem(key);
  }
}

export function keep(place, value) {
  if (!signedIn()) return;
  const key = keyOf(place);
  try {
    localStorage.setItem(key, JSON.stringify(value));
    overflow.delete(key);
  } catch {
    overflow.set(key, value);
  }
}

export const kept = (place) => read(keyOf(place));
export const allKeptUnder = (place) => keysUnder(keyOf(place)).map(read).filter(Boolean);
export const discard = (place) => removeUnder(keyOf(place));

addEventListener("signed-out", () => removeUnder(PREFIX));
addEventListener("storage", () => {
  if (!signedIn()) overflow.clear(); // Another tab has signed out.
});
