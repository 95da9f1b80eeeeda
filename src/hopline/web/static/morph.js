// Makes an element look like a newer copy of itself by changing only what differs, so that focus,
// scrolling, selected text, chosen tabs and open lists all stay as they are.

// Nodes with the same key stand for the same thing. A row of bars is known by where it leads.
function keyOf(node) {
  const name = node.id || node.dataset?.key || (node.nodeName === "LI" && node.querySelector("a")?.getAttribute("href"));
  return `${node.nodeName} ${name || ""}`;
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
}

function patch(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("input, [data-keep]") || old.isEqualNode(fresh)) return;
  copyAttributes(old, fresh);
  const unused = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = unused.get(keyOf(child))?.shift();
    if (match) patch(match, child);
    return match ?? child;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  wanted.forEach((node, at) => {
    if (old.childNodes[at] !== node) old.insertBefore(node, old.childNodes[at] ?? null);
  });
}

export function morph(old, fresh) {
  const focused = document.activeElement;
  const address = focused.getAttribute("href");
  patch(old, fresh);
  if (document.activeElement === focused) return;
  // A row loses the focus when it changes its rank, and is a new element if it changes its list.
  const twin = address && [...old.querySelectorAll("a")].find((link) => link.getAttribute("href") === address);
  (focused.isConnected ? focused : twin)?.focus({ preventScroll: true });
}
