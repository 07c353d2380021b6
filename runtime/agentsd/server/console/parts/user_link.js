// Names a user, as a link to the user's page if the token may open it.

import { h, href, link } from "./dom.js";
import { can } from "../session.js";

export function userLink(id) {
  const name = h("bdi", {}, id);
  return can("GET /api/users/{user:path}") ? link(href("users", id), name) : name;
}
