// One help page, prompt, skill or file of cases. What an editor types goes into her draft at once.

import { href, viewState } from "../address.js";
import { agentPath, ApiError, get } from "../api.js";
import { button, confirm } from "../parts/actions.js";
import { fill, h, link, section } from "../parts/dom.js";
import { collisionView } from "./collision.js";
import { draftOf, mayEdit, readFile, titleOf } from "./draft.js";
import { barState, changeBadge, draftBar, onChangeInOtherTab, servingNote, textDiff } from "./draft_parts.js";

const KINDS = {
  instructions: "What the agent is told before every conversation.",
  prompt: "A part of what the agent is told before every conversation.",
  knowledge: "A help page, which the agent searches for answers.",
  skill: "A skill, which the agent reads when it needs it.",
  cases: "Questions with their right answers, on which each change is checked.",
};

export function filePage(name, path) {
  const draft = draftOf(name);
  const sought = viewState().get("find");
  const box = h("textarea.file-text", { "aria-label": `Text of ${titleOf(path)}`, dir: "auto", oninput: keepTyped });
  const [heading, note, collision, bar, difference] = [h("div"), h("div"), h("div"), h("div"), h("div")];
  let file; // as the daemon has it, or null if it has none
  let proposal;

  function keepTyped() {
    draft.edit(path, box.value, draft.changeOf(path) ? undefined : file);
    draw();
  }

  function draw() {
    const collides = draft.collides(path, file);
    const change = draft.changeOf(path);
    const text = change?.text ?? file?.text ?? "";
    if (box.value !== text) box.value = text;
    box.readOnly = !mayEdit(name) || file?.is_text === false || change?.text === null;
    box.classList.toggle("table", file?.kind === "cases");
    const standing = change && { base: change.base && "", text: change.text && "" }; // Typing does not redraw it.
    fill(heading, [file, standing], () => headingView(change));
    fill(collision, collides && [change, file], () => collides && collisionView(draft, path, file, draw));
    fill(bar, barState(draft, proposal), draftBar);
    fill(difference, !collides && (change ?? null), () =>
      change && !collides && section("What you changed", textDiff(change.base, change.text)));
  }

  function headingView(change) {
    const { kind, agents, is_text: isText } = file ?? { kind: "knowledge", agents: [], is_text: true };
    const others = agents.filter((each) => each !== name);
    const canRemove = mayEdit(name) && file && kind === "knowledge" && !change;
    return [
      h("div.heading", {},
        h("h1", {}, titleOf(path), " ", change && changeBadge(change)),
        h("div.buttons", {},
          link(href("agents", name, "files"), "All pages and prompts"),
          canRemove && button("Remove this page", remove, "file action"),
          change && button(change.text === null ? "Keep this page" : "Undo my changes", undo, "file action"))),
      h("p.muted", {},
        KINDS[kind],
        others.length > 0 && ` Other agents that read it: ${others.join(", ")}.`,
        !isText && (file.text ? " This is the text that was taken from the document, and it can't be edited here."
          : " No text could be taken from this document, so the agent can't read it."),
        isText && (mayEdit(name) ? " What you type is kept in your draft." : " You can read it, but not edit it.")),
    ];
  }

  function remove() {
    draft.edit(path, null, file);
    draw();
  }

  function undo() {
    const { base, text } = draft.changeOf(path);
    const act = () => {
      draft.undo(path);
      if (file) draw();
      else location.hash = href("agents", name, "files");
      return { message: "It is no longer part of your draft" };
    };
    if (text === null) return act();
    const body = [h("p.muted", {}, "These changes of yours will be lost."), textDiff(base, text)];
    confirm({ title: `Undo your changes to ${titleOf(path)}`, body, verb: "Undo", act });
  }

  if (sought) {
    box.setAttribute("autofocus", "");
    box.addEventListener("focus", () => selectWords(box, sought), { once: true });
  }

  return {
    element: h("div.file-page", {}, heading, note, collision, box, bar, difference),
    agent: name,
    async refresh() {
      const asked = [get(agentPath(name)), readFile(name, path), draft.followProposal()];
      const [status, ...found] = await Promise.all(asked);
      [file, proposal] = found;
      fill(note, servingNote(status, file?.kind), (text) => text && h("p.trouble.warn", {}, text));
      if (!file && !draft.changeOf(path)) throw new ApiError(`The newest files of ${name} have no ${path}.`, 404);
      draw();
    },
    leave: onChangeInOtherTab(draft, () => file !== undefined && draw()),
  };
}

// Selects the first place that has these words, and scrolls the box to it.
function selectWords(box, words) {
  const pattern = words.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
  const text = box.value;
  const found = new RegExp(pattern, "iu").exec(text);
  if (!found) return;
  box.value = text.slice(0, found.index); // The box can only tell how high its whole text is.
  const top = box.scrollHeight > box.clientHeight ? box.scrollHeight - box.clientHeight / 2 : 0;
  box.value = text;
  box.setSelectionRange(found.index, found.index + found[0].length);
  box.scrollTop = top;
}
