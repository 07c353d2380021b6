// Marks the words in which two texts differ.

import { h } from "./dom.js";

const MAX_CELLS = 4_000_000; // Past this, comparing word by word would freeze the page, so whole lines are marked.

// The content of a diff's removed row and of its added row. A side that is null has no row.
export function markedSides(removed, added) {
  if (removed === null || added === null) return [removed, added].map((text) => (text === "" ? " " : text));
  const [before, after] = [removed, added].map((text) => text.match(/[\p{L}\p{N}_]+|\s+|[^]/gu) ?? [" "]);
  const [keptBefore, keptAfter] = inCommon(before, after);
  return [marked(before, keptBefore, "del"), marked(after, keptAfter, "ins")];
}

// The positions, in two lists of words or lines, of a longest common subsequence.
export function inCommon(a, b) {
  const kept = [new Set(), new Set()];
  if (a.length * b.length > MAX_CELLS) return kept;
  const best = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    const weight = a[i].trim() ? 2 : 1;
    for (let j = b.length - 1; j >= 0; j--) {
      best[i][j] = a[i] === b[j] ? best[i + 1][j + 1] + weight : Math.max(best[i + 1][j], best[i][j + 1]);
    }
  }
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) {
      kept[0].add(i++);
      kept[1].add(j++);
    } else if (best[i + 1][j] >= best[i][j + 1]) i++;
    else j++;
  }
  return kept;
}

function marked(words, kept, tag) {
  const runs = [];
  words.forEach((word, at) => {
    // A space between two changed words belongs to the change, or it reads as confetti.
    const same = kept.has(at) && !(word === " " && !kept.has(at - 1) && !kept.has(at + 1));
    if (runs.at(-1)?.same === same) runs.at(-1).text += word;
    else runs.push({ same, text: word });
  });
  return runs.map((run) => (run.same ? run.text : h(tag, {}, run.text)));
}
