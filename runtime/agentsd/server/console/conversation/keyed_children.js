// Keeps a list of elements up to date, and leaves alone those that have not changed, with their selection and place.

import { fill, h } from "../parts/dom.js";

// Returns a function that shows items in `parent`. An item is {key, tag, data, draw(data)}; its key decides its tag.
export function keyedChildren(parent) {
  let shown = new Map();
  return function show(items) {
    const wanted = new Map(items.map(({ key, tag }) => [key, shown.get(key) ?? h(tag)]));
    for (const [key, element] of shown) {
      if (!wanted.has(key)) element.remove();
    }
    let next = parent.firstChild;
    for (const { key, data, draw } of items) {
      const element = wanted.get(key);
      fill(element, data, draw);
      if (element === next) next = next.nextSibling;
      else parent.insertBefore(element, next);
    }
    shown = wanted;
    return shown;
  };
}
