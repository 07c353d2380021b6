// A draft from top to bottom: what it changes, a chat with it, its evidence, and its proposal.

import { href } from "../address.js";
import { agentPath, get } from "../api.js";
import { button, confirm } from "../parts/actions.js";
import { count, empty, fill, h, link, section } from "../parts/dom.js";
import { collisionView } from "./collision.js";
import { draftOf, readFile, titleOf } from "./draft.js";
import { draftChat } from "./draft_chat.js";
import { draftCheck } from "./draft_check.js";
import { changeBadge, fileHref, onChangeInOtherTab, textDiff, unsavedWarning } from "./draft_parts.js";
import { proposalForm, proposalNews, withdraw } from "./draft_proposal.js";

export function draftPage(name) {
  const draft = draftOf(name);
  const [chat, check, form] = [draftChat(draft), draftCheck(draft), proposalForm(draft)];
  const [heading, changeList] = [h("div"), h("div")];
  const steps = h("div", {},
    section("2. Try it", chat.element),
    section("3. See the evidence", check.element),
    section("4. Propose it", form.element));
  let files = new Map(); // as the daemon has them, by path
  let proposal = null;

  function draw() {
    const colliding = [...files].filter(([path, file]) => draft.collides(path, file)).map(([path]) => path);
    const { changes } = draft.read();
    fill(heading, [changes.length, proposal, draft.isSaved()], () => headingView(changes));
    fill(changeList, [changes, colliding, [...files]], () => changesView(changes, colliding));
    steps.hidden = !changes.length || colliding.length > 0;
    chat.draw();
    check.draw();
    form.draw(proposal);
  }

  const headingView = (changes) => [
    h("div.heading", {},
      h("h1", {}, `Your draft for ${name}`),
      h("div.buttons", {},
        link(href("agents", name, "files"), "All pages and prompts"),
        changes.length > 0 && button("Discard the draft", discard))),
    !draft.isSaved() && unsavedWarning(),
    proposalNews(proposal, name),
  ];

  function changesView(changes, colliding) {
    if (!changes.length) return empty("You have no draft. Open a page or a prompt, and type in it to begin one.");
    return section("1. What you changed",
      changes.map((change) => changeView(change, colliding.includes(change.path))),
      colliding.length > 0 && h("p.note", {}, "You can try and propose your draft once that is settled."));
  }

  function changeView(change, collides) {
    const { path, base, text } = change;
    const others = files.get(path)?.agents.filter((each) => each !== name) ?? [];
    return h("div.draft-change", {},
      h("div", {}, link(fileHref(name, path), titleOf(path)), " ", changeBadge(change)),
      others.length > 0 && h("p.muted", {}, `Other agents that it changes: ${others.join(", ")}`),
      collides ? collisionView(draft, path, files.get(path), draw) : textDiff(base, text));
  }

  function discard() {
    const lost = `Your changes to ${count(draft.read().changes.length, "file")} will be lost.`;
    confirm({
      title: "Discard the draft",
      body: h("p", {}, lost, proposal && !proposal.decided && " Your proposal is withdrawn too."),
      verb: "Discard",
      async act() {
        await withdraw(proposal, "its draft was discarded");
        draft.discard();
        return { message: "The draft is discarded" };
      },
    });
  }

  const stopFollowingTabs = onChangeInOtherTab(draft, draw);
  addEventListener("draft-answered", draw);
  return {
    element: h("div.draft-page", {}, heading, changeList, steps),
    agent: name,
    async refresh() {
      const [config, followed] = await Promise.all([get(agentPath(name, "config")), draft.followProposal()]);
      const withFile = async ({ path }) => [path, await readFile(name, path)];
      files = new Map(await Promise.all(draft.read().changes.map(withFile)));
      proposal = followed;
      chat.offerUser(Boolean(config.users));
      draw();
    },
    leave() {
      stopFollowingTabs();
      removeEventListener("draft-answered", draw);
    },
  };
}
