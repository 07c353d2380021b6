// Draws Markdown. The library only parses: elements are built here from its tokens, so no text can become markup.

import { h } from "../parts/dom.js";
import MarkdownIt from "../vendor/markdown-it.esm.min.mjs";

// Text beyond one of these limits is shown as it was written.
const MAX_CHARACTERS = 100_000;
const MAX_TOKENS = 30_000;
const MAX_DEPTH = 40; // less than the parser's own limit, past which it drops text

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const PLAIN_TAGS = new Set(["p", "blockquote", "ul", "li", "em", "strong", "s", "table", "thead", "tbody", "tr"]);
const HEADINGS = { h1: "h3", h2: "h3", h3: "h4", h4: "h5", h5: "h6", h6: "h6" }; // below the page's own

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
parser.linkify.set({ fuzzyLink: false }); // Or `refunds.py` would link to Paraguay.
parser.validateLink = (url) => SAFE_LINK.test(url);

export function markdown(text) {
  const formatted = text.length <= MAX_CHARACTERS ? build(tokensOf(text)) : null;
  return formatted ?? h("p.as-written", { dir: "auto" }, text);
}

// The tokens of blocks and of the text in them, as one list.
function tokensOf(text) {
  const tokens = parser.parse(text, {}).flatMap((token) => (token.type === "inline" ? token.children : token));
  return tokens.filter((token) => !token.hidden);
}

// The elements for the tokens, or null if they are too many or too deep.
function build(tokens) {
  if (tokens.length > MAX_TOKENS) return null;
  const root = h("div.markdown");
  const open = [root];
  for (const token of tokens) {
    if (token.nesting < 0) {
      open.pop();
    } else if (token.nesting === 0) {
      open.at(-1).append(leaf(token));
    } else {
      const element = container(token);
      open.at(-1).append(token.tag === "table" ? h("div.table", { tabindex: 0 }, element) : element);
      open.push(element);
      if (open.length > MAX_DEPTH) return null;
    }
  }
  for (const block of root.children) block.dir ||= "auto";
  return root;
}

function container(token) {
  const { tag } = token;
  if (tag === "a") return outsideLink(token.attrGet("href"));
  if (tag === "ol") return h("ol", { start: token.attrGet("start") });
  if (tag === "th" || tag === "td") {
    const alignment = /right|center/.exec(token.attrGet("style") ?? "")?.[0] ?? "";
    return h(`${tag}.${alignment}`);
  }
  return h(HEADINGS[tag] ?? (PLAIN_TAGS.has(tag) ? tag : "span"));
}

function leaf(token) {
  switch (token.type) {
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    case "code_inline":
      return h("code", { dir: "ltr" }, token.content);
    case "code_block":
    case "fence":
      return h("pre", { dir: "ltr", tabindex: 0 }, h("code", {}, token.content));
    case "image": // Loading it would tell another site that this was read, and whatever its address holds.
      return outsideLink(token.attrGet("src"), token.content ? `Image: ${token.content}` : "Image");
    default:
      return token.content;
  }
}

function outsideLink(url, text) {
  if (!SAFE_LINK.test(url)) return h("span", {}, text);
  return h("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, text);
}
