// What an operator can do to an agent. Each action shows what it will change, and is refused if that has changed
// meanwhile.

import { agentPath, post } from "../api.js";
import { changeView, diffView } from "./diff.js";
import { h, refocus, short, toast } from "./dom.js";
import { callout } from "./parts.js";

export const BY = "an operator in the console"; // The server puts a named token's holder in its place.

export const button = (text, onclick, key = text) => h("button", { type: "button", "data-key": key, onclick }, text);

// Asks before `act`, which gets the text typed under the label `reason`. Without `act` it only tells.
export function confirm({ title, body, verb, reason, act }) {
  if (document.querySelector("dialog[open]")) return; // A double click asks once.
  const opener = document.activeElement?.dataset.key;
  const input = reason && h("input", { name: "reason", autocomplete: "off", maxlength: 400, dir: "auto" });
  const problem = h("p.problem", { role: "alert" });
  const go = act && h("button.primary", {}, verb);
  const close = () => dialog.close();
  const cancel = h("button", { type: "button", autofocus: !input, onclick: close }, act ? "Cancel" : "Close");

  async function submit(event) {
    event.preventDefault();
    go.disabled = true;
    try {
      const outcome = await act(input?.value);
      close();
      announce(outcome);
    } catch (error) {
      problem.textContent = error.message;
      if (!dialog.open) toast(error.message);
      go.disabled = false;
      cancel.focus();
    }
    dispatchEvent(new Event("acted"));
  }

  function closed() {
    dialog.remove();
    // The browser can't return the focus to a button that has been redrawn meanwhile.
    if (document.activeElement === document.body) refocus(document.getElementById("view"), opener);
  }

  const dialog = h("dialog", { "aria-label": title, onclose: closed },
    h("form", { onsubmit: submit },
      h("h2", {}, title),
      body,
      input && h("label", {}, reason, input),
      problem,
      h("div.buttons", {}, cancel, go)));
  document.body.append(dialog);
  dialog.showModal();
}

// An outcome with a branch leaves work for a person, so it stays until it is closed.
function announce({ message, notes = [], branch }) {
  const lines = [message, ...notes];
  if (!branch) return toast(lines.join(". "));
  const sentence = (line) => h("p", {}, `${line[0].toUpperCase()}${line.slice(1)}.`);
  confirm({ title: "A branch waits to be merged", body: lines.map(sentence) });
}

async function previewed(agent, route, asked, dialog) {
  const place = location.hash;
  const show = (content) => location.hash === place && confirm(content);
  try {
    const preview = await post(agentPath(agent, route), { ...asked, dry_run: true });
    const body = [
      h("p.muted", {}, dialog.explain),
      diffView(preview.diff),
      preview.files_diff && diffView(preview.files_diff),
      preview.notes.map((note) => h("p.note", {}, note)),
    ];
    const act = (reason) => post(agentPath(agent, route), { ...asked, by: BY, reason, expect: preview.commit });
    show({ ...dialog, body, act });
  } catch (error) {
    show({ title: dialog.title, body: h("p.problem", {}, error.message) });
  }
}

export function rollBack(agent, asked = {}) {
  const back = `Roll ${agent} back to ${asked.to ? short(asked.to) : "its base file"}`;
  return previewed(agent, "rollback", asked, {
    title: asked.last ? `Undo the last change of ${agent}` : back,
    explain: "This adds a step to History, so it can be undone. Conversations and memory stay.",
    verb: "Roll back",
    reason: "Why, for History (optional)",
  });
}

export function promote(agent, followsRemote = false) {
  const explain = followsRemote
    ? "This pushes a branch for a pull request. Once that is merged, what the agent changed is part of its base file."
    : "What the agent changed becomes part of its base file.";
  return previewed(agent, "promote", {}, { title: `Promote the changes of ${agent}`, explain, verb: "Promote" });
}

const stateChange = (from, to) => diffView(`--- now\n+++ then\n-state: ${from}\n+state: ${to}`);

export function suspend(agent) {
  const explain = "It and its children take no turns. Webhooks and events wait.";
  confirm({
    title: `Suspend ${agent}`,
    body: [stateChange("running", "suspended"), h("p.muted", {}, explain)],
    verb: "Suspend",
    reason: "Why (optional)",
    act: (reason) => post(agentPath(agent, "suspend"), { by: BY, reason }),
  });
}

export function resume(agent) {
  const explain = "Webhooks and events that have waited are answered.";
  confirm({
    title: `Resume ${agent}`,
    body: [stateChange("suspended", "running"), h("p.muted", {}, explain)],
    verb: "Resume",
    act: () => post(agentPath(agent, "resume"), { by: BY }),
  });
}

const ENDINGS = {
  finish: {
    verb: "Finish",
    explain: "Everyone gets this change now, whatever the evidence says so far.",
    done: "Finished: everyone gets the change",
  },
  abort: {
    verb: "Abort",
    explain: "Nobody gets this change. What the agent changed itself is rolled back. " +
      "A person's edit stays in the files, and each value or file of it is held until a person changes that one.",
    done: "Aborted: nobody gets the change",
  },
};

// `ending` is "finish" or "abort". For an edit that is held, `whyAborted` shows the verdict.
export function endRollout(agent, rollout, ending, whyAborted) {
  const { verb, explain, done } = ENDINGS[ending];
  const isHeld = rollout.state === "held";
  const warning = () => callout("warn", "This edit was tried, and its rollout was aborted",
    ". Everyone gets it now all the same, without another rollout.", whyAborted);
  confirm({
    title: isHeld ? "Give the held edit to everyone" : `${verb} the rollout of ${agent}`,
    body: [isHeld ? warning() : h("p.muted", {}, explain), changeView(rollout)],
    verb,
    async act() {
      await post(agentPath(agent, "rollout", ending), { by: BY, expect: rollout.id });
      return { message: done };
    },
  });
}
