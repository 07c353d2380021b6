// A file that someone else has changed under a draft: both changes, and the ways to go on. Nothing happens unasked.

import { button, confirm } from "../parts/actions.js";
import { h } from "../parts/dom.js";
import { textDiff } from "./draft_parts.js";
import { combined } from "./line_edits.js";

// `file` is as the daemon has it now, or null if it is gone. `redraw` is called once she has chosen.
export function collisionView(draft, path, file, redraw) {
  const { base, text } = draft.changeOf(path);
  const theirs = file?.text ?? null;
  const merged = [base, text, theirs].includes(null) ? null : combined(base, text, theirs);

  function settle(chosen) {
    draft.edit(path, chosen, file);
    redraw();
  }

  const ask = (verb, explain, from, chosen) => button(verb, () => confirm({
    title: verb,
    body: [h("p", {}, explain), textDiff(from, chosen)],
    verb,
    act() {
      settle(chosen);
      return { message: "Your draft now begins from the newest text" };
    },
  }));
  const side = (title, after) => h("div", {},
    h("h3", {}, title), after === null ? h("p", {}, "Removed the page.") : textDiff(base, after));
  const advice = merged === null
    ? "The two changes can't be combined for you. Work theirs into your text, and then keep yours."
    : "You changed different lines, so both changes can stay.";

  return h("div.trouble.warn.collision", {},
    h("strong", {}, "Someone has changed this file since you began"),
    h("p", {}, advice),
    h("div.both", {}, side("Their change", theirs), side("Your change", text)),
    theirs !== null && h("details", { "data-key": `theirs ${path}` },
      h("summary", {}, "Show their whole text"), h("pre", { dir: "auto" }, theirs)),
    h("div.buttons", {},
      merged !== null &&
        h("button.primary", { type: "button", "data-key": "combine", onclick: () => settle(merged) }, "Keep both"),
      ask("Keep mine", "Your draft will then make this change to their text.", theirs, text),
      ask("Take theirs", "This replaces your text, and can't be undone.", text, theirs)));
}
