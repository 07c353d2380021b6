// Keeps the end of a conversation in view while it grows.

const NEAR_END_PIXELS = 120;

const isAtEnd = () => innerHeight + scrollY >= document.documentElement.scrollHeight - NEAR_END_PIXELS;
export const scrollToEnd = () => scrollTo(0, document.documentElement.scrollHeight);

// Calls `draw`. A reader who was at the end of the page of this `element` is there afterwards too.
export function followingEnd(element, draw) {
  const wasAtEnd = element.isConnected && isAtEnd();
  draw();
  if (wasAtEnd) scrollToEnd();
}
