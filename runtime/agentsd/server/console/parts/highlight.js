// Marks the words of a search in a text that it found.

import { h } from "./dom.js";

const WORD = /([\p{L}\p{M}\p{N}]+)/u;
const isWord = (_, index) => index % 2 === 1; // of a text that was split at WORD

export function highlighted(text, query) {
  const sought = query.toLowerCase().split(WORD).filter(isWord);
  if (!sought.length) return text;
  return text.split(WORD).map((part) => {
    const matches = sought.some((word) => part.toLowerCase().startsWith(word));
    return matches ? h("mark", {}, part) : part;
  });
}
