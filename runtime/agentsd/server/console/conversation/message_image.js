// Shows an image of a conversation. An <img> can't send the pass, so the bytes are fetched and drawn on a canvas.

import { agentPath, request } from "../api.js";
import { h } from "../parts/dom.js";

const LONGEST_SIDE = 1600;

export function messageImage(agent, { digest }) {
  const canvas = h("canvas", { role: "img", "aria-label": "An image in this message", width: 0, height: 0 });
  const frame = h("button.image", { type: "button", title: "Show larger or smaller" }, canvas);
  frame.addEventListener("click", () => frame.classList.toggle("large"));

  function load() {
    paint(canvas, agent, digest).catch(() => {
      const retry = h("button.quiet", { type: "button" }, "The image could not be shown. Try again");
      retry.addEventListener("click", () => {
        retry.replaceWith(frame);
        load();
      });
      frame.replaceWith(retry);
    });
  }

  load();
  return frame;
}

async function paint(canvas, agent, digest) {
  const response = await request(agentPath(agent, "images", digest));
  const bitmap = await createImageBitmap(await response.blob());
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  canvas.width = Math.ceil(bitmap.width * scale);
  canvas.height = Math.ceil(bitmap.height * scale);
  canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
}
