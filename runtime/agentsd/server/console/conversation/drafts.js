// Keeps in the browser what a person has written and the daemon does not have yet.
// Only she is shown it. It outlasts the end of her session, but not her signing out.

import { signedIn } from "../api.js";
import { me } from "../session.js";

const overflow = new Map(); // what did not fit into the browser's storage, which lasts until the page is closed

function ownPrefix() {
  if (!me.role) return "agentsd-written-by-nobody:";
  return me.name ? `agentsd-written-by:${encodeURIComponent(me.name)}:` : "agentsd-written:";
}

// `place` is a list of names, such as ["draft", agent, conversation].
const keyOf = (place) => ownPrefix() + place.map((name) => `${encodeURIComponent(name)}/`).join("");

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
  if (!signedIn() || !me.role) return;
  const key = keyOf(place);
  try {
    localStorage.setItem(key, JSON.stringify(value));
    overflow.delete(key);
  } catch {
    overflow.set(key, value);
  }
}

// Discards each value for which `isUnwanted` is true, whoever has kept it.
export function discardEach(isUnwanted) {
  keysUnder("agentsd-written").filter((key) => isUnwanted(read(key))).forEach(removeUnder);
}

export const kept = (place) => read(keyOf(place));
export const allKeptUnder = (place) => keysUnder(keyOf(place)).map(read).filter(Boolean);
export const discard = (place) => removeUnder(keyOf(place));

addEventListener("signed-out", ({ detail }) => {
  if (!detail.reason) removeUnder(ownPrefix());
});
