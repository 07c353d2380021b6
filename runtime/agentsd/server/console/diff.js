// Shows a unified diff, with the words that differ marked.

import { empty, h } from "./dom.js";

const MAX_CELLS = 4_000_000; // Past this, comparing word by word would freeze the page, so whole lines are marked.

export function diffView(diff, nothing = "The effective configuration is the same.") {
  const lines = diff ? diff.split("\n").slice(2) : [];
  if (!lines.length) return empty(nothing);
  const rows = [];
  for (let at = 0; at < lines.length; ) {
    const take = (sign) => {
      const start = at;
      while (lines[at]?.startsWith(sign)) at++;
      return lines.slice(start, at).map((line) => line.slice(1)).join("\n") + (at > start ? "\n" : "");
    };
    const [before, after] = [take("-"), take("+")];
    if (before || after) rows.push(changed(before, after));
    else if (!lines[at].startsWith("@@")) rows.push(h("div.same", {}, lines[at++].slice(1) || " "));
    else if (at++) rows.push(h("div.gap", { "aria-hidden": "true" }, "⋯"));
  }
  return h("div.diff", {}, rows);
}

function changed(before, after) {
  const [a, b] = [before, after].map((text) => text.slice(0, -1).match(/[\p{L}\p{N}_]+|\s+|[^]/gu) ?? []);
  const [keptA, keptB] = before && after ? common(a, b) : [null, null];
  return [before && h("div.removed", {}, marked(a, keptA, "del")), after && h("div.added", {}, marked(b, keptB, "ins"))];
}

// The positions, on each side, of a longest common subsequence.
function common(a, b) {
  const kept = [new Set(), new Set()];
  if (a.length * b.length > MAX_CELLS) return kept;
  const best = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      best[i][j] = a[i] === b[j] ? best[i + 1][j + 1] + (a[i].trim() ? 2 : 1) : Math.max(best[i + 1][j], best[i][j + 1]);
    }
  }
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) kept[0].add(i++), kept[1].add(j++);
    else if (best[i + 1][j] >= best[i][j + 1]) i++;
    else j++;
  }
  return kept;
}

function marked(words, kept, tag) {
  if (!kept) return words.join("") || " ";
  const runs = [];
  words.forEach((word, at) => {
    // A space between two changed words belongs to the change, or it reads as confetti.
    const same = kept.has(at) && !(word === " " && !kept.has(at - 1) && !kept.has(at + 1));
    if (runs.at(-1)?.same === same) runs.at(-1).text += word;
    else runs.push({ same, text: word });
  });
  return runs.map((run) => (run.same ? run.text : h(tag, {}, run.text)));
}
