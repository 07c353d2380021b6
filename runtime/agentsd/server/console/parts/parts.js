// Pieces that several views are made of.

import { can } from "../session.js";
import { empty, fill, h, href, link } from "./dom.js";

// Where a commit, a proposal or a memory came from, to follow a time.
export function source(name, { conversation }) {
  if (!conversation || conversation === "none") return null;
  return [", in ", link(href("agents", name, "conversations", conversation), conversation)];
}

// A tab that loads some data, and is built anew whenever that has changed.
export function simple(load, build) {
  const element = h("div");
  return { element, refresh: async (agent) => fill(element, await load(agent), (data) => build(data, agent)) };
}

export const listOf = (items, nothing) =>
  items.length ? h("ul.rows", {}, items.map((item) => h("li", {}, item))) : empty(nothing);

// Terms with their values, side by side. A term without a value is left out.
export function definitions(className, values) {
  const entry = ([term, value]) => value && h("div", {}, h("dt", {}, term), h("dd", {}, value));
  return h(`dl.${className}`, {}, Object.entries(values).map(entry));
}

export const tableHead = (columns) =>
  h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name))));

// A row whose cells name their columns, for a screen that is too narrow for the table's head.
export const tableRow = (columns, title, cells) =>
  h("tr", {},
    h("th", { scope: "row" }, title),
    cells.map((cell, at) => h("td", { "data-label": columns[at + 1] }, cell)));

export const callout = (tone, title, ...content) => h(`div.trouble.${tone}`, {}, h("strong", {}, title), content);
export const legendKey = (tone, text) => h("span", {}, h(`i.${tone}`), text);

// The end of a list: how much of it is shown, and a button for `more` if that is not all.
export function listEnd(shown, total, what, more) {
  const text = shown < total ? `Showing ${shown.toLocaleString()} of ${total.toLocaleString()} ${what}` : null;
  return h("div.list-foot", {},
    h("span.muted", {}, text ?? (total > 1 ? `All ${total.toLocaleString()} ${what} are shown` : "That is all")),
    text && more);
}

// Names a user, as a link to the user's page if the token may open it.
export function userLink(id) {
  const name = h("bdi", {}, id);
  return can("GET /api/users/{user:path}") ? link(href("users", id), name) : name;
}
