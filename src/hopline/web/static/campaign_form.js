// Sends a campaign's form in the background, so that its file stays chosen through previews and
// mistakes. Each response is the same page that a browser without scripts gets.
import { FileField } from "./uploads.js";

const TYPING_PAUSE_MS = 400;
// A preview uploads the whole file, so a larger one is not sent again at every keystroke.
const MAX_LIVE_BYTES = 4 << 20;

const form = document.getElementById("campaign");
const sending = document.getElementById("sending");
const previewButton = document.getElementById("show-preview");
const percent = new Intl.NumberFormat(document.documentElement.lang, { style: "percent" });
let file = null;
let preview = null; // the request that is under way
let isPreviewOutdated = false;
let isCreating = false;
let timer = null;

function showErrors(page) {
  for (const old of form.querySelectorAll(".field-error")) old.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
  const error = page.querySelector(".field-error, .notice.danger, .empty p");
  const field = error?.id && document.getElementById(error.id.replace(/-error$/, ""));
  if (!field || field === file.input) return file.showError(error?.textContent);
  field.after(error);
  field.ariaInvalid = "true";
  field.setAttribute("aria-describedby", error.id);
  field.closest("details")?.setAttribute("open", "");
  field.focus();
}

function showAnswer({ responseText, responseURL, status }, action) {
  if (responseURL && responseURL !== action) return location.assign(responseURL);
  setCreating(false);
  const page = new DOMParser().parseFromString(responseText, "text/html");
  const token = page.querySelector("[name=form_token]");
  if (!token) return file.showError(sending.dataset[status === 413 ? "refusedByProxy" : "failed"]);
  // After a sign-in in another tab, the next try needs the new token.
  form.elements.form_token.value = token.value;
  showErrors(page);
  if (action === previewButton?.formAction) showPreview(page);
}

function showPreview(page) {
  for (const id of ["columns", "preview"]) {
    document.getElementById(id)?.replaceChildren(...(page?.getElementById(id)?.childNodes ?? []));
  }
}

function setCreating(value) {
  isCreating = value;
  for (const button of form.querySelectorAll("button")) button.disabled = value;
}

function send(action) {
  clearTimeout(timer);
  // This uses XMLHttpRequest, because fetch does not report an upload's progress.
  const sent = new XMLHttpRequest();
  sent.upload.onprogress = ({ loaded, total }) => {
    if (!isCreating && total <= MAX_LIVE_BYTES) return;
    const { uploading, reading } = sending.dataset;
    sending.textContent = loaded < total ? uploading.replace("{}", percent.format(loaded / total)) : reading;
  };
  sent.onload = sent.onerror = () => {
    sending.textContent = "";
    if (sent === preview) {
      preview = null;
      if (isPreviewOutdated) return askForPreview();
    }
    showAnswer(sent, action);
  };
  sent.open("POST", action);
  sent.send(new FormData(form));
  return sent;
}

// The server reads only so many files of one user at a time, so previews wait for each other.
async function askForPreview() {
  isPreviewOutdated = true;
  if (!previewButton || !(await file.isReadable()) || isCreating || preview) return;
  isPreviewOutdated = false;
  preview = send(previewButton.formAction);
}

async function submit(event) {
  event.preventDefault();
  if (event.submitter === previewButton) return file.input.reportValidity() && askForPreview();
  if (!(await file.isReadable()) || isCreating) return;
  setCreating(true);
  preview?.abort();
  preview = null;
  send(form.action);
}

function edited({ target }) {
  if (["file", "name"].includes(target.name) || !(file.input.files[0]?.size <= MAX_LIVE_BYTES)) return;
  clearTimeout(timer);
  timer = setTimeout(askForPreview, TYPING_PAUSE_MS);
}

function insertColumn({ target }) {
  const button = target.closest("button");
  if (!button) return;
  const url = document.getElementById("field-url");
  url.setRangeText(button.value, url.selectionStart, url.selectionEnd, "end");
  url.focus();
  edited({ target: url });
}

function chosen() {
  showPreview(null);
  askForPreview();
}

if (form) {
  file = new FileField(chosen, () => isCreating);
  form.addEventListener("submit", submit);
  form.addEventListener("input", edited);
  document.getElementById("columns")?.addEventListener("click", insertColumn);
  // Back can bring this page out of the browser's cache as it was left.
  addEventListener("pageshow", () => setCreating(false));
}
