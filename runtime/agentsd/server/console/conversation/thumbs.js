// Rates a reply, and shows how others have rated it.

import { post } from "../api.js";
import { confirm } from "../parts/actions.js";
import { badge, h, toast } from "../parts/dom.js";
import { can } from "../session.js";

const THUMB_UP = "M2 7h3v7H2zM5 7l3-5.5c1.2 0 2 1 1.7 2.2L9.2 6h3.6c.9 0 1.5.8 1.3 1.7l-1.1 5c-.2.8-.8 1.3-1.6 1.3H5";
const RATERS = { you: "You", user: "The user", other: "Someone" };

export const isGood = (rating) => rating.score >= 0.5;
const rate = (turn, score, comment) => post("v1/feedback", { id: turn, score, comment });

export function thumbs(turn, ratings) {
  if (!can("POST /v1/feedback")) return null;
  const mine = ratings.find((rating) => rating.by === "you");

  function thumb(direction, label, isPressed, onclick) {
    const icon = h("svg:svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("svg:path", { d: THUMB_UP }));
    const names = { title: label, "aria-label": label, "data-key": `${direction} ${turn}` };
    const attributes = { type: "button", "aria-pressed": String(isPressed), onclick, ...names };
    return h(`button.thumb.${direction}`, attributes, icon);
  }

  return h("span.thumbs", {},
    thumb("up", "Good reply", Boolean(mine && isGood(mine)), () => rateGood(turn)),
    thumb("down", "Bad reply", Boolean(mine && !isGood(mine)), () => rateBad(turn)));
}

async function rateGood(turn) {
  try {
    await rate(turn, 1);
    dispatchEvent(new Event("acted"));
  } catch (error) {
    toast(error.message);
  }
}

function rateBad(turn) {
  async function act(comment) {
    await rate(turn, 0, comment);
    return { message: "Rated the reply as bad" };
  }
  const body = h("p.muted", {}, "This counts in the feedback of the commit that wrote the reply.");
  confirm({ title: "Rate this reply as bad", body, verb: "Rate", reason: "What was wrong (optional)", act });
}

export function ratingLine(rating) {
  const verdict = { 0: "bad", 1: "good" }[rating.score] ?? `${Math.round(rating.score * 100)} of 100`;
  return h("div.rating", {},
    badge(`${RATERS[rating.by]} rated this ${verdict}`, isGood(rating) ? "good" : "bad"),
    rating.comment && h("q", { dir: "auto" }, rating.comment));
}
