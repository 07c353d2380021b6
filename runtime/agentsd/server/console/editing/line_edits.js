// Compares and combines texts line by line. An edit is {start, end, lines}: those lines take the place of start to end.

import { inCommon } from "../parts/word_diff.js";

const CONTEXT_LINES = 2;

const linesOf = (text) => (text ? text.split(/(?<=\n)/) : []); // Each keeps its line end.

function editsBetween(before, after) {
  const shortest = Math.min(before.length, after.length);
  let head = 0;
  let tail = 0;
  while (head < shortest && before[head] === after[head]) head++;
  while (head + tail < shortest && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const [old, now] = [before, after].map((lines) => lines.slice(head, lines.length - tail));
  const [keptOld, keptNow] = inCommon(old, now);
  const edits = [];
  for (let i = 0, j = 0; i < old.length || j < now.length; i++, j++) {
    const [start, from] = [i, j];
    while (i < old.length && !keptOld.has(i)) i++;
    while (j < now.length && !keptNow.has(j)) j++;
    if (i > start || j > from) edits.push({ start: head + start, end: head + i, lines: now.slice(from, j) });
  }
  return edits;
}

function applied(lines, edits) {
  const pieces = edits.flatMap((edit, at) => [lines.slice(edits[at - 1]?.end ?? 0, edit.start), edit.lines]);
  return [...pieces, lines.slice(edits.at(-1)?.end ?? 0)].flat().join("");
}

// One text with the edits that two people have made to `base`, or null if they have changed the same lines.
export function combined(base, mine, theirs) {
  const lines = linesOf(base);
  const both = [mine, theirs].flatMap((text) => editsBetween(lines, linesOf(text)));
  const edits = [...new Map(both.map((edit) => [JSON.stringify(edit), edit])).values()];
  edits.sort((a, b) => a.start - b.start);
  const collides = (edit, at) => at > 0 && (edit.start < edits[at - 1].end || edit.start === edits[at - 1].start);
  return edits.some(collides) ? null : applied(lines, edits);
}

// A unified diff, as `diffView` shows it. Null stands for a file that is absent.
export function unifiedDiff(title, before, after) {
  const lines = linesOf(before);
  const edits = editsBetween(lines, linesOf(after));
  const signed = (sign, some) => some.map((line) => sign + line.replace("\n", ""));
  const hunks = [];
  let shownUpTo = -1;
  edits.forEach((edit, at) => {
    const from = Math.max(edit.start - CONTEXT_LINES, shownUpTo, 0);
    if (from > shownUpTo) hunks.push([]);
    shownUpTo = Math.min(edit.end + CONTEXT_LINES, edits[at + 1]?.start ?? lines.length);
    hunks.at(-1).push(
      signed(" ", lines.slice(from, edit.start)),
      signed("-", lines.slice(edit.start, edit.end)),
      signed("+", edit.lines),
      signed(" ", lines.slice(edit.end, shownUpTo)));
  });
  const withHeader = (rows) => {
    const size = (otherSign) => rows.filter((row) => row[0] !== otherSign).length;
    return [`@@ -1,${size("+")} +1,${size("-")} @@`, rows];
  };
  return [`--- ${title}`, `+++ ${title}`, hunks.map((hunk) => withHeader(hunk.flat()))].flat(3).join("\n");
}
