// Remembers how far each entry of the browser's history was scrolled.
// The browser would restore that before the view has loaded, when the page is still too short.

const positions = new Map();
let isRecording = false;

function record() {
  if (!isRecording) return;
  if (!history.state?.entry) {
    history.replaceState({ ...history.state, entry: `${Date.now()}-${positions.size}` }, "");
  }
  positions.set(history.state.entry, scrollY);
}

// Call this when the address changes. Returns the new entry's position, if it has been shown before.
export function stopRecordingScroll() {
  isRecording = false;
  return positions.get(history.state?.entry);
}

// Call this once the view is shown.
export function startRecordingScroll() {
  isRecording = true;
  record();
}

history.scrollRestoration = "manual";
addEventListener("scroll", record, { passive: true });
addEventListener("click", record, { capture: true });
addEventListener("popstate", stopRecordingScroll);
