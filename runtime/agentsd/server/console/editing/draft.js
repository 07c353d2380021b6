// One person's draft for one agent. It stays in this browser until its proposal is approved or she discards it.
//
// Each of its `changes` is {path, text, base, version, proposed?}. She began from the text `base`, which has that
// `version`. `text` is null to remove the file, and `base` is null for a new one. `proposed` is what she last proposed.

import { agentPath, get } from "../api.js";
import { can, me } from "../session.js";

const PREFIX = "agentsd-draft:";
const INSTRUCTIONS = "instructions"; // the path of instructions that are written in the agent's own file

// `revision` grows with each edit, which tells whether a reply, a check or a proposal is of the present text.
const EMPTY = { changes: [], revision: 0, reason: "", question: "", user: "", chat: [], check: null, proposal: null };
const unsaved = new Map(); // drafts that did not fit into the browser's storage, which last until the page is closed

// A child agent has no files of its own.
export const mayEdit = (agent) => can("POST /api/agents/{name}/proposals") && !agent.includes(".");
export const titleOf = (path) =>
  path.replace(/^instructions$/, "Instructions").replace(/^instructions:/, "Instructions, part ");

// A file as the daemon has it now, or null if there is none. Its line ends are a text box's; the daemon restores them.
export async function readFile(agent, path) {
  try {
    const file = await get(agentPath(agent, "files", ...path.split("/")));
    return { ...file, text: file.text.replace(/\r\n?/g, "\n") };
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

export function draftOf(agent) {
  const key = PREFIX + JSON.stringify([me.name, agent]);
  // It is read anew each time, since another tab may have written it.
  const read = () => ({ ...EMPTY, ...(unsaved.get(key) ?? JSON.parse(localStorage.getItem(key))) });
  const changeOf = (path) => read().changes.find((each) => each.path === path);

  function update(values) {
    const draft = { ...read(), ...values };
    try {
      localStorage.setItem(key, JSON.stringify(draft));
      unsaved.delete(key);
    } catch {
      unsaved.set(key, draft);
    }
  }

  // Sets the text of a file. `from` is the file that she begins from, if she has not begun already or begins anew.
  function edit(path, text, from) {
    const { changes, revision } = read();
    const start = from === undefined ? {} : { base: from?.text ?? null, version: from?.version ?? null };
    const change = { ...changeOf(path), path, text, ...start };
    const all = [...changes.filter((each) => each.path !== path), ...(text === change.base ? [] : [change])];
    update({ changes: all.sort((a, b) => a.path.localeCompare(b.path)), revision: revision + 1 });
  }

  const undo = (path) => changeOf(path) && edit(path, changeOf(path).base);

  // Compares a change with the `file` as it is now. True if someone else has changed that, and she has to look.
  function collides(path, file) {
    const change = changeOf(path);
    const now = file?.text ?? null;
    if (!change || change.version === (file?.version ?? null)) return false;
    if (![change.base, change.text, change.proposed].includes(now)) return true;
    edit(path, change.text, file);
    return false;
  }

  // Her proposal as it stands, if she has one. Once it is approved, the draft keeps only what she has written since.
  async function followProposal() {
    const id = read().proposal?.id;
    if (!id) return null;
    const all = await get(`api/proposals?${new URLSearchParams({ agent, decided: true })}`);
    const found = all.find((each) => each.id === id) ?? null;
    const { proposal, changes, revision } = read();
    if (found?.state === "approved" && proposal?.id === id && !proposal.isDone) {
      const later = changes.filter((each) => each.text !== each.proposed);
      update({ ...EMPTY, changes: later, revision: revision + 1, proposal: { id, isDone: true } });
    }
    return found;
  }

  // The draft as the API takes it.
  function asRequest() {
    const { changes } = read();
    const files = changes.filter((each) => each.path !== INSTRUCTIONS);
    return {
      files: Object.fromEntries(files.map((each) => [each.path, each.text])),
      instructions: changeOf(INSTRUCTIONS)?.text ?? null,
      versions: Object.fromEntries(changes.map((each) => [each.path, each.version])),
    };
  }

  // Notes that the draft, as it was when it was `sent`, has become the proposal `id`.
  function markProposed(id, sent) {
    const proposedText = (path) => sent.changes.find((each) => each.path === path)?.text;
    const changes = read().changes.map((each) => ({ ...each, proposed: proposedText(each.path) }));
    update({ changes, proposal: { id, revision: sent.revision } });
  }

  const discard = () => update({ ...EMPTY, revision: read().revision + 1 });
  const isSaved = () => !unsaved.has(key);
  return {
    agent, key, read, update, isSaved, asRequest,
    changeOf, edit, undo, discard, collides, markProposed, followProposal,
  };
}

// A chat in a customer's name may quote what is stored of her, so it outlasts neither an erasure nor a session.
function forgetChatsAsCustomers() {
  const forget = (draft) => (draft.chat.some((each) => each.user) ? { ...draft, chat: [], user: "" } : draft);
  unsaved.forEach((draft, key) => unsaved.set(key, forget(draft)));
  for (const key of Object.keys(localStorage).filter((each) => each.startsWith(PREFIX))) {
    localStorage.setItem(key, JSON.stringify(forget(JSON.parse(localStorage.getItem(key)))));
  }
}

addEventListener("signed-out", forgetChatsAsCustomers);
addEventListener("news", ({ detail }) => detail?.some(({ kind }) => kind === "erased") && forgetChatsAsCustomers());
addEventListener("beforeunload", (event) => unsaved.size > 0 && event.preventDefault());
