// An agent's instructions, prompts, help pages, skills and cases, with a search through their text.

import { keepViewState, viewState } from "../address.js";
import { agentPath, get } from "../api.js";
import { button, confirm } from "../parts/actions.js";
import { badge, count, empty, fill, h, link, section } from "../parts/dom.js";
import { listEnd, listOf } from "../parts/parts.js";
import { draftOf, mayEdit, readFile, titleOf } from "./draft.js";
import { barState, changeBadge, draftBar, fileHref } from "./draft_parts.js";

const GROUPS = {
  "Instructions and prompts": ["instructions", "prompt"],
  "Help pages": ["knowledge"],
  Skills: ["skill"],
  Cases: ["cases"],
};
const PAGE = 50;
const TYPING_MILLISECONDS = 200;

export function filesTab(name) {
  const draft = draftOf(name);
  const search = h("input", {
    type: "search", placeholder: "Find a sentence or a file", "aria-label": "Find a sentence or a file", dir: "auto",
    value: viewState().get("q"), oninput: searchSoon,
  });
  const [bar, adding, list] = [h("div"), h("div"), h("div")];
  const problem = h("p.problem", { role: "alert" });
  let shown = PAGE;
  let timer;

  function searchSoon() {
    keepViewState({ q: search.value });
    clearTimeout(timer);
    timer = setTimeout(() => load().catch((error) => (problem.textContent = error.message)), TYPING_MILLISECONDS);
  }

  async function load() {
    const q = search.value.trim();
    const { files, folders } = await get(`${agentPath(name, "files")}?${new URLSearchParams({ q })}`);
    if (q !== search.value.trim()) return;
    problem.textContent = "";
    const mayAdd = mayEdit(name) && folders.length > 0;
    fill(adding, folders, () => mayAdd && button("Add a help page", () => addPage(draft, folders)));
    show(withDraft(files, draft.read().changes, q), q);
  }

  function show(files, q) {
    const more = () => {
      shown += PAGE;
      show(files, q);
    };
    const group = ([title, kinds]) => {
      const all = files.filter((file) => kinds.includes(file.kind));
      return all.length > 0 && section(title,
        listOf(all.slice(0, shown).map((file) => fileRow(name, file, q))),
        all.length > shown && listEnd(shown, all.length, "files", button("Show more", more, title)));
    };
    const nothing = q ? "No file has these words in this order. Try fewer of them." : "It has no pages or prompts.";
    fill(list, [files, q, shown], () => (files.length ? Object.entries(GROUPS).map(group) : empty(nothing)));
  }

  return {
    element: h("div", {}, bar, h("div.list-tools", {}, search, adding), problem, list),
    async refresh(status) {
      if (!status.commit) return fill(list, null, () => empty("No revision serves, so there is nothing to read."));
      fill(bar, barState(draft, await draft.followProposal()), draftBar);
      await load();
    },
    leave: () => clearTimeout(timer),
  };
}

// The files, each with its change, and the pages that only the draft has.
function withDraft(files, changes, q) {
  const hasWords = ({ path, text }) => `${path}\n${text}`.toLowerCase().includes(q.toLowerCase());
  const isNew = (change) => change.base === null && !files.some((file) => file.path === change.path);
  const added = changes.filter((change) => isNew(change) && hasWords(change));
  const entry = ({ path, text }) => ({ path, kind: "knowledge", characters: text.length, is_text: true, agents: [] });
  return [...added.map(entry), ...files].map((file) =>
    ({ ...file, change: changes.find((each) => each.path === file.path) }));
}

function fileRow(name, { path, characters, is_text: isText, agents, change }, q) {
  const others = agents.filter((each) => each !== name);
  return [
    h("div", {},
      link(fileHref(name, path, q), titleOf(path)), " ",
      change && changeBadge(change),
      !isText && badge("read only")),
    h("div.muted", {}, count(characters, "character"), others.length > 0 && ` · also read by ${others.join(", ")}`),
  ];
}

function addPage(draft, folders) {
  const folder = h("select", {}, folders.map((path) => h("option", {}, path)));
  confirm({
    title: "Add a help page",
    body: [
      h("p.muted", {}, "It becomes part of your draft."),
      folders.length > 1 && h("label", {}, "Folder ", folder),
    ],
    reason: "Title of the page",
    verb: "Add",
    async act(title) {
      const stem = title.toLowerCase().replace(/\.md$/, "").match(/[\p{L}\p{M}\p{N}]+/gu)?.join("-").slice(0, 60);
      if (!stem) throw new Error("Give the page a title.");
      const path = [...folder.value.split("/").filter((part) => part && part !== "."), `${stem}.md`].join("/");
      if (draft.changeOf(path) || (await readFile(draft.agent, path))) throw new Error(`${path} exists already.`);
      draft.edit(path, `# ${title.trim()}\n\n`, null);
      location.hash = fileHref(draft.agent, path);
      return { message: `${path} is in your draft` };
    },
  });
}
