// The users of all agents, and one user's conversations and memories, with export and erasure.

import { get, request, userPath } from "../api.js";
import { forgetUser } from "../conversation/erasure.js";
import { button, BY, confirm } from "../parts/actions.js";
import { count, empty, fill, h, href, link, section, toast, when } from "../parts/dom.js";
import { pagedList } from "../parts/paged_list.js";
import { listOf } from "../parts/parts.js";
import { can } from "../session.js";
import { conversationRow } from "./conversation_list.js";
import { memoryRow } from "./memories.js";

const countMemories = (n) => `${n.toLocaleString()} ${n === 1 ? "memory" : "memories"}`;

export const usersPage = (id) => (id === undefined ? allUsers() : oneUser(id));

function allUsers() {
  const list = pagedList({
    path: "api/users",
    searchLabel: "Search users by id",
    noun: { one: "user", many: "users" },
    row: userRow,
    nothing: ({ query }) =>
      query ? "No user's id contains that." : "No users yet. They appear once an agent that has users talks to one.",
  });
  return { element: h("div", {}, h("h1", {}, "Users"), list.element), refresh: list.refresh };
}

function userRow(user) {
  const stored = `${count(user.conversations, "conversation")} · ${countMemories(user.memories)}`;
  return [
    link(href("users", user.id), h("bdi", {}, user.id)),
    h("div.muted", {}, stored, " · last active ", when(user.updated)),
  ];
}

function oneUser(id) {
  const element = h("div");
  return {
    element,
    async refresh() {
      fill(element, await get(userPath(id, { brief: true })), drawUser);
    },
  };
}

function drawUser(stored) {
  const { user, conversations, memories } = stored;
  const heading = h("div.heading", {},
    h("h1", {}, "User ", h("bdi", {}, user)),
    h("div.buttons", {},
      button("Export", () => download(user).catch((error) => toast(error.message))),
      can("DELETE /api/users/{user:path}") && button("Erase", () => erase(stored))));
  if (!conversations.length && !memories.length) {
    return [heading, empty("No conversation or memory of this user is stored.")];
  }
  const conversationRows = conversations.map((each) => conversationRow(each, { onUserPage: true }));
  const memoryRows = memories.map((each) => memoryRow(each.agent, each, { onUserPage: true }));
  return [
    heading,
    section(count(conversations.length, "conversation"), listOf(conversationRows, "None is stored.")),
    section(countMemories(memories.length), listOf(memoryRows, "No agent remembers anything of this user.")),
  ];
}

async function download(user) {
  const response = await request(userPath(user));
  const url = URL.createObjectURL(await response.blob());
  h("a", { href: url, download: `user-${user}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60000); // The browser may still be asking where to save it.
}

function erase({ user, conversations, memories }) {
  const what = `${count(conversations.length, "conversation")} and ${countMemories(memories.length)}`;
  const progress = h("p.note", { role: "status" });
  const body = [
    h("p", {}, `This deletes ${what}, with their images, ratings and waiting tool calls, for every agent.`),
    h("p.note", {}, "It can't be undone. Earlier backups still hold the data."),
    progress,
  ];
  function showProgress({ detail: events }) {
    const latest = events?.findLast((event) => event.kind === "wiping");
    if (latest) progress.textContent = `Deleted. Wiping the last traces from the database: ${latest.data.done}%`;
  }
  async function act() {
    addEventListener("news", showProgress);
    try {
      const response = await request(userPath(user), { method: "DELETE", body: JSON.stringify({ by: BY }) });
      forgetUser(user, conversations);
      return await response.json();
    } finally {
      removeEventListener("news", showProgress);
    }
  }
  confirm({ title: `Erase the user ${user}`, body, verb: "Erase", act });
}
