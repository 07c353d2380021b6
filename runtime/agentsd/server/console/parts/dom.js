// Builds elements. Strings become text nodes, so nothing that a model, user or commit wrote can be markup.

import { href } from "../address.js";

export { href };

export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = name.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", name.slice("svg:".length))
    : document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child instanceof Node || (child && child !== true));

// Replaces an element's content if `data` is new, and keeps the focus and what was unfolded, by `data-key`.
export function fill(element, data, build) {
  const print = JSON.stringify(data);
  if (element.print === print) return;
  element.print = print;
  const focused = element.contains(document.activeElement) && document.activeElement.closest("[data-key]")?.dataset.key;
  const open = new Set([...element.querySelectorAll("details[open]")].map((each) => each.dataset.key));
  element.replaceChildren(...present([build(data)]));
  for (const each of element.querySelectorAll("[data-key]")) {
    if (open.has(each.dataset.key)) each.open = true;
  }
  if (focused) refocus(element, focused);
}

// Focuses the element that has this `data-key`, or the view if it is gone.
export function refocus(within, key) {
  const found = [...within.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  (found?.querySelector("summary") ?? found ?? document.getElementById("view")).focus({ preventScroll: true });
}

export const short = (commit) => commit?.slice(0, 7) ?? "none";
export const count = (n, what) => `${n.toLocaleString()} ${what}${n === 1 ? "" : "s"}`;
export const badge = (text, tone = "") => h(`span.badge.${tone}`, {}, text);
export const empty = (...text) => h("p.empty", {}, text);
export const section = (title, ...content) => h("section", {}, h("h2", {}, title), content);
export const link = (to, ...text) => h("a", { href: to, "data-key": to }, text);
export const commitLink = (agent, commit) =>
  link(href("agents", agent, "commits", commit), h("code", {}, short(commit)));

export function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [];
  return unit ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
}

export function when(iso) {
  const time = new Date(iso);
  const now = new Date();
  const year = time.getFullYear() !== now.getFullYear() && { year: "numeric" };
  const day = time.toDateString() !== now.toDateString() && { month: "short", day: "numeric" };
  const text = time.toLocaleString([], { ...year, ...day, hour: "2-digit", minute: "2-digit" });
  return h("time", { datetime: iso, title: time.toLocaleString() }, text);
}

export function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  clearTimeout(box.timer);
  box.timer = setTimeout(() => box.replaceChildren(), 4000 + 40 * text.length);
}
