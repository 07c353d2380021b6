// The box in which a message is written. What is typed is kept until it is sent.

import { h } from "../parts/dom.js";
import { discard, keep, kept } from "./drafts.js";

// Calls `onSend(text, user)`. The `user` is undefined unless one was asked for and given.
export function composer(agent, conversation, onSend) {
  const place = ["draft", agent, conversation];
  const draft = kept(place) ?? { text: "", user: "" };

  function saveDraft() {
    if (input.value || user.value) keep(place, { text: input.value, user: user.value });
    else discard(place);
  }

  function submit(event) {
    event.preventDefault();
    const text = input.value;
    if (!text.trim()) return;
    input.value = "";
    discard(place);
    onSend(text, user.disabled ? undefined : user.value.trim() || undefined);
    input.focus({ preventScroll: true });
  }

  function sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  }

  // `need` is "required", "optional", or null for not at all.
  function askForUser(need) {
    userField.hidden = !need;
    user.disabled = !need;
    user.required = need === "required";
    user.placeholder = need === "required" ? "A user's id" : "A user's id (optional)";
  }

  const labels = { placeholder: `Message ${agent}`, "aria-label": "Message" };
  const input = h("textarea", { rows: 2, dir: "auto", autofocus: true, onkeydown: sendOnEnter, ...labels });
  input.value = draft.text;
  const user = h("input", { value: draft.user, maxlength: 200, autocomplete: "off" });
  const userField = h("label.speak-as", {}, "Speak as", user);
  const element = h("form", { onsubmit: submit, oninput: saveDraft },
    userField,
    h("div.inline", {}, input, h("button.primary", {}, "Send")));
  return { element, askForUser };
}
