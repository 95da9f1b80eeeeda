// Submits the home page's form when Enter is pressed in its URL field.
const form = document.getElementById("shorten");

// There is no form until a team has been chosen in which the user may create links.
form?.elements.url.addEventListener("keydown", (event) => {
  // An input method uses Enter to pick a word. Safari signals that only by the key code 229.
  const isComposing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

// Replace the POST in the history, so that a reload does not create the links again.
history.replaceState(null, "", location.href);
