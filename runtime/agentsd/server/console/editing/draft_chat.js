// A chat with the agent as the draft would make it. The daemon stores none of it, so the draft keeps the messages.

import { markdown } from "../conversation/markdown.js";
import { button } from "../parts/actions.js";
import { fill, h } from "../parts/dom.js";
import { draftRequest } from "./draft_requests.js";

// Each of the draft's `chat` is {question, user, reply, revision, replyToday?}.
export function draftChat(draft) {
  const asking = draftRequest(draft, "draft/chat");
  const keepAs = (key) => (event) => draft.update({ [key]: event.target.value });
  const box = h("textarea", {
    "aria-label": "Message", placeholder: "Ask what a customer would ask", rows: 2, dir: "auto",
    oninput: keepAs("question"), onkeydown: sendOnEnter,
  });
  const user = h("input", { autocomplete: "off", placeholder: "a customer's id", oninput: keepAs("user") });
  const speakAs = h("label.speak-as", { hidden: true }, "Speak as", user);
  const [log, progress] = [h("div", { role: "log" }), h("div", { "aria-live": "polite" })];

  function sendOnEnter(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) ask(event);
  }

  function chatRequest(earlier, question) {
    const pair = (each) =>
      [{ role: "user", content: each.question }, { role: "assistant", content: each.reply.content }];
    const messages = [...earlier.flatMap(pair), { role: "user", content: question }];
    return { messages, user: draft.read().user.trim() || undefined };
  }

  function ask(event) {
    event.preventDefault();
    const { chat, question, revision, user: speaker } = draft.read();
    if (!question.trim()) return;
    asking.send({ ...draft.asRequest(), ...chatRequest(chat, question) }, (reply) => {
      const now = draft.read();
      const typedSince = now.question.startsWith(question) ? now.question.slice(question.length) : now.question;
      draft.update({ chat: [...now.chat, { question, user: speaker, reply, revision }], question: typedSince });
    });
  }

  function askWithoutDraft(at) {
    const { chat } = draft.read();
    asking.send(chatRequest(chat.slice(0, at), chat[at].question), (replyToday) =>
      draft.update({ chat: draft.read().chat.map((each, index) => (index === at ? { ...each, replyToday } : each)) }));
  }

  function startAgain() {
    draft.update({ chat: [] });
    draw();
    box.focus();
  }

  const replyView = ({ content, tool_calls: tools }, by, action) => h("div.message.assistant", {},
    markdown(content || "(no reply)"),
    h("div.about.muted", {}, h("span", {}, by), tools.length > 0 && h("span", {}, `used ${tools.join(", ")}`), action));

  function exchangeView({ question, reply, revision, replyToday }, at) {
    const by = revision === draft.read().revision ? "With your draft" : "With an earlier version of your draft";
    const compare = { type: "button", "data-key": `compare ${at}`, onclick: () => askWithoutDraft(at) };
    return [
      h("div.message.user", {}, h("p", { dir: "auto" }, question)),
      replyView(reply, by, !replyToday && h("button.quiet", compare, "Compare with today's reply")),
      replyToday && h("div.today", { tabindex: -1, "data-key": `compare ${at}` },
        replyView(replyToday, "Today, without your draft")),
    ];
  }

  function draw() {
    const { chat, revision, question, user: userId } = draft.read();
    if (box.value !== question) box.value = question;
    if (user.value !== userId) user.value = userId;
    fill(log, [chat, revision], () => chat.map(exchangeView));
    again.hidden = !chat.length;
    fill(progress, asking.state(), ({ isRunning, problem }) => [
      isRunning && h("p.muted", {}, "The agent is answering…"),
      problem && h("p.problem", {}, problem),
    ]);
  }

  const again = button("Start again", startAgain);
  asking.forgetProblem();
  return {
    element: h("div.draft-chat", {},
      h("p.muted", {}, "No customer sees this chat. Most tools do not run here, so nothing gets refunded or sent."),
      log, progress, speakAs,
      h("form.inline", { onsubmit: ask }, box, h("button", {}, "Send"), again)),
    draw,
    offerUser: (hasUsers) => (speakAs.hidden = !hasUsers),
  };
}
