// A list that is searched as you type and read page by page. Its state is in the address, so Back returns to it.

import { keepViewState, viewState } from "../address.js";
import { getPage } from "../api.js";
import { empty, fill, h } from "./dom.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;

// `path` is the route, `parameters` what it is always sent, and `row(entry, query)` draws an entry.
// A `filter` is a checkbox: `{label, name, value}`. `nothing(state)` says why the list is empty.
export function pagedList({ path, parameters = {}, searchLabel, filter, actions, noun, row, nothing }) {
  const given = viewState();
  const state = {
    query: given.get("query") ?? "",
    filtered: Boolean(filter) && given.get(filter.name) === filter.value,
    offset: Math.max(0, Number.parseInt(given.get("offset")) || 0),
  };
  const results = h("div");
  let latestRequest = 0;
  let typingTimer = null;
  let isEmpty = false;

  function stateAsParameters() {
    const chosen = { query: state.query, offset: state.offset };
    return filter ? { ...chosen, [filter.name]: state.filtered ? filter.value : "" } : chosen;
  }

  function change(changes) {
    Object.assign(state, changes);
    keepViewState(stateAsParameters());
  }

  async function refresh() {
    const thisRequest = ++latestRequest;
    const asked = { ...state };
    const all = { ...stateAsParameters(), ...parameters, limit: PAGE_SIZE };
    const query = new URLSearchParams(Object.entries(all).filter(([, value]) => value));
    const { items: entries, total } = await getPage(`${path}?${query}`);
    if (thisRequest !== latestRequest) return; // A slow answer must not replace a newer one.
    if (!entries.length && asked.offset > 0) {
      const lastPage = Math.max(0, Math.ceil(total / PAGE_SIZE) - 1) * PAGE_SIZE;
      state.offset = lastPage < asked.offset ? lastPage : 0; // The list has shrunk.
      return refresh();
    }
    isEmpty = !total;
    fill(results, [entries, total, asked, !total && nothing(asked)], () => draw(entries, total, asked));
  }

  // After a failure the whole view is refreshed, which reports it for as long as it lasts.
  const refreshOrSayWhy = () => refresh().catch(() => dispatchEvent(new Event("acted")));

  function draw(entries, total, asked) {
    if (!total) return empty(nothing(asked));
    const all = `${total.toLocaleString()} ${total === 1 ? noun.one : noun.many}`;
    const range = `${(asked.offset + 1).toLocaleString()}–${(asked.offset + entries.length).toLocaleString()}`;
    const isPaged = entries.length < total;
    const caption = isPaged ? `${range} of ${all}` : all;
    return [
      h("p.muted.list-total", { role: "status" }, caption),
      h("ul.rows", {}, entries.map((entry) => h("li", {}, row(entry, asked.query)))),
      isPaged && h("nav.list-pages", { "aria-label": "Pages" },
        pageButton("Previous", Math.max(0, asked.offset - PAGE_SIZE), asked.offset === 0),
        h("span.muted", {}, `Page ${Math.ceil(asked.offset / PAGE_SIZE) + 1} of ${Math.ceil(total / PAGE_SIZE)}`),
        pageButton("Next", asked.offset + PAGE_SIZE, asked.offset + entries.length >= total)),
    ];
  }

  function pageButton(text, offset, disabled) {
    async function turnPage() {
      change({ offset });
      await refreshOrSayWhy();
      element.scrollIntoView();
    }
    return h("button", { type: "button", "data-key": text, disabled, onclick: turnPage }, text);
  }

  function onTyping(event) {
    change({ query: event.target.value, offset: 0 });
    clearTimeout(typingTimer);
    typingTimer = setTimeout(refreshOrSayWhy, TYPING_PAUSE_MS);
  }

  function onFilter(event) {
    change({ filtered: event.target.checked, offset: 0 });
    refreshOrSayWhy();
  }

  const labels = { placeholder: searchLabel, "aria-label": searchLabel };
  const search = h("input", { type: "search", dir: "auto", value: state.query, oninput: onTyping, ...labels });
  const checkbox = filter && h("input", { type: "checkbox", checked: state.filtered, onchange: onFilter });
  const tools = h("div.list-tools", {}, search, filter && h("label", {}, checkbox, filter.label), actions);
  const element = h("div.paged-list", {}, tools, results);
  return { element, refresh, isEmpty: () => isEmpty };
}

const WORD = /([\p{L}\p{M}\p{N}]+)/u;
const isWord = (_, index) => index % 2 === 1; // of a text that was split at WORD
const isFoundBy = (sought, word) => (/^\d{4,}$/.test(sought) ? word.includes(sought) : word.startsWith(sought));

// Marks the words of a search in a text that it found.
export function highlighted(text, query) {
  const sought = query.toLowerCase().split(WORD).filter(isWord);
  if (!sought.length) return text;
  return text.split(WORD).map((part) => {
    const matches = sought.some((word) => isFoundBy(word, part.toLowerCase()));
    return matches ? h("mark", {}, part) : part;
  });
}
