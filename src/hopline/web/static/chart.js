// Moves a chart's cursor over the points in the chart's table, and remembers which breakdowns are
// chosen. Its listeners are on the document, because a refresh can add a chart or replace its rows.
const rowsOf = (plot) => [...plot.parentElement.querySelectorAll("tbody tr")];
const element = (name, textContent) => Object.assign(document.createElement(name), { textContent });
let index = Infinity;

function show(plot, wanted) {
  const rows = rowsOf(plot);
  const cursor = plot.querySelector(".cursor");
  const headings = plot.parentElement.querySelectorAll("thead th");
  index = Math.min(Math.max(wanted, 0), rows.length - 1);
  const { dataset, cells } = rows[index];
  const [time, clicks, ...others] = [...cells].map((cell) => cell.textContent);
  const notes = others.flatMap((text, at) => (text ? [" ", element("span", `${headings[at + 2].textContent} ${text}`)] : []));
  cursor.firstElementChild.replaceChildren(element("span", time), " ", element("strong", clicks), ...notes);
  cursor.style.setProperty("--x", `${dataset.x}%`);
  cursor.style.setProperty("--y", `${dataset.y}%`);
  cursor.classList.toggle("leftward", dataset.x > 50);
  cursor.hidden = false;
}

function showAtPointer(plot, { clientX }) {
  const { left, width } = plot.getBoundingClientRect();
  show(plot, Math.floor(((clientX - left) / width) * rowsOf(plot).length));
}

const hide = (plot) => (plot.querySelector(".cursor").hidden = true);
const lookCloser = (plot) => rowsOf(plot)[index]?.querySelector("a")?.click();

function onPlot(type, handle) {
  const listener = (event) => {
    const plot = event.target.closest?.(".plot");
    if (plot) handle(plot, event);
  };
  document.addEventListener(type, listener, { capture: true });
}

onPlot("pointerdown", showAtPointer);
onPlot("pointermove", showAtPointer);
// A touch screen has no hover, so a tap is the only way to read a point.
onPlot("click", (plot, event) => event.pointerType === "mouse" && lookCloser(plot));
onPlot("pointerleave", (plot, event) => event.target === plot && event.pointerType === "mouse" && hide(plot));
onPlot("focus", (plot) => show(plot, index));
onPlot("blur", hide);
onPlot("keydown", (plot, event) => {
  if (event.key === "Enter") lookCloser(plot);
  const wanted = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: Infinity }[event.key];
  if (wanted === undefined || event.altKey) return;
  event.preventDefault();
  show(plot, wanted);
  document.getElementById("announcer").textContent = plot.querySelector(".cursor").textContent;
});
document.addEventListener("report-refreshed", () => {
  const plot = document.querySelector(".plot:has(.cursor:not([hidden]))");
  if (plot) show(plot, index);
});

// A filter loads a new page, which should open on the tabs that this browser tab had chosen.
document.addEventListener("change", ({ target }) => {
  if (target.matches(".tabs input")) sessionStorage.setItem(target.name, target.value);
});
for (const tab of document.querySelectorAll(".tabs input")) {
  if (sessionStorage.getItem(tab.name) === tab.value) tab.checked = true;
}
