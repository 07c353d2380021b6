// The box in which a message is written. What is typed is kept until it is sent.

import { fill, h, toast } from "../parts/dom.js";
import { me } from "../session.js";
import { discard, keep, kept } from "./drafts.js";
import { changeName, myName, replyAsPerson } from "./handoff.js";

// Calls `onSend(text, user)`. The `user` is undefined unless one was asked for and given.
// After `answerCustomer(true)` it sends a person's reply instead.
// The draft is kept at `place`, whose last name is the conversation's.
export function composer(agent, place, onSend) {
  const conversation = place.at(-1);
  const draft = kept(place) ?? { text: "", user: "" };
  let isForCustomer = false;

  function saveDraft() {
    if (input.value || user.value) keep(place, { conversation, text: input.value, user: user.value });
    else discard(place);
  }

  function submit(event) {
    event.preventDefault();
    const text = input.value;
    if (!text.trim() || input.readOnly) return;
    input.focus({ preventScroll: true });
    if (isForCustomer) return reply(text);
    clear();
    onSend(text, user.disabled ? undefined : user.value.trim() || undefined);
  }

  function clear() {
    input.value = "";
    discard(place);
  }

  // A reply that is sent twice is stored twice, so it stays in the box, locked, until the daemon has answered.
  async function reply(text) {
    input.readOnly = send.disabled = true;
    await replyAsPerson(agent, conversation, text, clear).catch((error) => toast(error.message));
    input.readOnly = send.disabled = false;
    dispatchEvent(new Event("acted"));
  }

  function answerCustomer(isWanted) {
    isForCustomer = isWanted;
    input.placeholder = isWanted ? "Reply to the customer" : `Message ${agent}`;
    send.textContent = isWanted ? "Reply" : "Send";
    fill(whoReads, [isWanted, myName()], () => isWanted && drawWhoReads(myName()));
  }

  function sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  }

  // `users` is that key of the agent's configuration, or null to ask for nobody.
  function askForUser(users) {
    userField.hidden = user.disabled = !users;
    user.required = Boolean(users?.required);
    user.placeholder = user.required ? "A user's id" : "A user's id (optional)";
  }

  const labels = { placeholder: `Message ${agent}`, "aria-label": "Message" };
  const input = h("textarea", { rows: 2, dir: "auto", autofocus: true, onkeydown: sendOnEnter, ...labels });
  input.value = draft.text;
  const user = h("input", { value: draft.user, maxlength: 200, autocomplete: "off" });
  const userField = h("label.speak-as", {}, "Speak as", user);
  const whoReads = h("p.who-reads");
  const send = h("button.primary", {}, "Send");
  const element = h("form", { onsubmit: submit, oninput: saveDraft },
    userField,
    whoReads,
    h("div.inline", {}, input, send));
  return { element, askForUser, answerCustomer, focus: () => input.focus() };
}

function drawWhoReads(name) {
  if (!name) return "The customer reads what you write here, under a name that you will be asked for.";
  return [
    "The customer reads what you write here, under the name ", h("strong", {}, h("bdi", {}, name)), ". ",
    !me.name && h("button.quiet", { type: "button", "data-key": "name", onclick: changeName }, "Change name"),
  ];
}
