// The field of a page that uploads a file. It takes a drop, and shows the file's name and errors.
export class FileField {
  input = document.getElementById("field-file");

  // `onChosen` is called when another file is chosen. While `isBusy()`, a drop is ignored.
  constructor(onChosen, isBusy) {
    this.onChosen = onChosen;
    this.isBusy = isBusy;
    this.#showName();
    this.input.addEventListener("change", () => this.#chosen());
    for (const type of ["dragover", "dragleave", "drop"]) {
      document.addEventListener(type, (event) => this.#dragged(event));
    }
  }

  showError(text) {
    const { input } = this;
    document.getElementById("field-file-error")?.remove();
    input.setAttribute("aria-describedby", `${text ? "field-file-error " : ""}field-file-hint`);
    input.ariaInvalid = text ? "true" : null;
    if (!text) return;
    const error = { id: "field-file-error", className: "field-error", role: "alert", textContent: text };
    input.parentElement.after(Object.assign(document.createElement("p"), error));
    input.focus();
  }

  // Returns whether a file is chosen and can be sent. If it cannot, an error says why.
  async isReadable() {
    const { input } = this;
    if (!input.files.length) return false;
    if (this.#isTooLarge()) {
      this.showError(input.dataset.tooLarge);
      return false;
    }
    try {
      // A browser refuses to read a file that changed after it was chosen, such as to fix bad rows.
      await input.files[0].slice(0, 1).arrayBuffer();
      return true;
    } catch {
      input.value = "";
      this.#chosen();
      this.showError(input.dataset.changed);
      return false;
    }
  }

  #isTooLarge() {
    return this.input.files[0]?.size > Number(this.input.dataset.maxBytes);
  }

  #showName() {
    const name = document.getElementById("file-name");
    name.textContent = this.input.files[0]?.name ?? name.dataset.none;
    this.input.parentElement.classList.toggle("chosen", this.input.files.length > 0);
  }

  #chosen() {
    this.#showName();
    this.showError(this.#isTooLarge() && this.input.dataset.tooLarge);
    this.onChosen();
  }

  #dragged(event) {
    if (!event.dataTransfer.types.includes("Files")) return;
    // Accept a drop anywhere on the page, or a near miss would make the browser open the file.
    event.preventDefault();
    this.input.parentElement.classList.toggle("hovered", event.type === "dragover" && !this.isBusy());
    if (event.type !== "drop" || this.isBusy() || !event.dataTransfer.files.length) return;
    const first = new DataTransfer();
    first.items.add(event.dataTransfer.files[0]);
    this.input.files = first.files;
    this.#chosen();
  }
}
