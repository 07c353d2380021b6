// Shows a unified diff, of one file or several, with the words that differ marked.

import { count, empty, h } from "./dom.js";
import { markedSides } from "./word_diff.js";

const HUNK = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/;
const SIDE_TITLES = { stable: "For the stable side", candidate: "For the candidate's share" };
const FOLDED_PARTS = 3;
const FOLDED_LINES = 14;
const FOLDED_CHARACTERS = 1500;

export function diffView(diff, nothing = "The effective configuration is the same.") {
  const parts = diffParts(diff);
  return parts.length ? parts.map(partView) : empty(nothing);
}

// The `diff` and `other_files` of a commit or a rollout. With a `foldKey`, long parts are folded away.
export function changeView({ diff, other_files: files = [], other_files_total: total = 0 }, foldKey) {
  const parts = [...diffParts(diff), ...files.flatMap((file) => diffParts(file.diff))];
  if (!parts.length) return diffView("");
  const omitted = total - files.length;
  const views = [
    parts.map((part) => (foldKey && isLong(part) ? folded(part, foldKey) : partView(part))),
    omitted > 0 && h("p.muted", {}, `And ${count(omitted, "more file")}, which git can show.`),
  ];
  if (!foldKey || parts.length <= FOLDED_PARTS) return views;
  return h("details", { "data-key": foldKey }, h("summary", {}, `Show the diffs of ${parts.length} files`), views);
}

const isLong = ({ lines }) => lines.length > FOLDED_LINES || lines.join("").length > FOLDED_CHARACTERS;

function folded(part, key) {
  const ofSide = part.side ? ` of the ${part.side} side` : "";
  const what = part.path ? ["Show the diff of ", h("code", {}, part.path)] : `Show the diff${ofSide}`;
  const changes = part.lines.filter((line) => /^[-+]/.test(line)).length;
  const summary = h("summary", {}, what, `, ${count(changes, "line")}`);
  return h("details", { "data-key": `${key} ${part.path}${ofSide}` }, summary, partView({ ...part, path: null }));
}

// Splits a diff at its headers. A part's `path` is null if it is of the effective configuration, whose header may name
// the `side` of a rollout.
// Each hunk's lines are counted, since a removed line may itself begin like a header.
function diffParts(diff) {
  const lines = diff ? diff.split("\n") : [];
  const parts = [];
  let linesLeft = 0; // of both sides together
  for (let at = 0; at < lines.length; at++) {
    const line = lines[at];
    if (!parts.length || (linesLeft <= 0 && line.startsWith("--- "))) {
      const [before, after] = [line, lines[++at] ?? ""].map((header) => header.slice("--- ".length));
      const side = before !== after && /, (stable|candidate)$/.exec(after)?.[1];
      parts.push({ path: before === after ? before : null, side, lines: [] });
      continue;
    }
    const hunk = HUNK.exec(line);
    if (hunk) linesLeft = Number(hunk[1] ?? 1) + Number(hunk[2] ?? 1);
    else linesLeft -= line.startsWith(" ") ? 2 : 1;
    parts.at(-1).lines.push(line);
  }
  return parts;
}

function partView({ path, side, lines }) {
  const rows = [];
  let at = 0;

  function takeRun(sign) {
    const start = at;
    while (lines[at]?.startsWith(sign)) at++;
    return at > start ? lines.slice(start, at).map((line) => line.slice(1)).join("\n") : null;
  }

  while (at < lines.length) {
    const removed = takeRun("-");
    const added = takeRun("+");
    if (removed === null && added === null) {
      rows.push(unchangedRow(lines[at], at));
      at++;
      continue;
    }
    const [before, after] = markedSides(removed, added);
    rows.push(before && h("div.removed", {}, before), after && h("div.added", {}, after));
  }
  const title = path ?? (side && SIDE_TITLES[side]);
  return h("div.diff", {}, title && h("div.path", {}, title), rows);
}

function unchangedRow(line, at) {
  if (!line.startsWith("@@")) return h("div.same", {}, line.slice(1) || " ");
  if (!HUNK.test(line)) return h("div.same", {}, line.replaceAll("@@", "").trim());
  return at > 0 && h("div.gap", { "aria-hidden": "true" }, "⋯");
}
