// Keeps a running campaign's progress current, and loads its page afresh once the run has ended.
const INTERVAL_MS = 2000;

const running = document.getElementById("running");

async function refresh() {
  const response = await fetch(running.dataset.source).catch(() => null);
  // While the server is away, the page stays as it is and keeps asking.
  if (response && response.status < 500) {
    const markup = await response.text().catch(() => "");
    const latest = new DOMParser().parseFromString(markup, "text/html").getElementById("running");
    if (markup && !latest) return location.replace(running.dataset.source);
    if (latest) running.replaceChildren(...latest.children);
  }
  setTimeout(refresh, INTERVAL_MS);
}

if (running) setTimeout(refresh, INTERVAL_MS);
