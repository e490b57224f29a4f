// The dialog for adding or renaming a class.

import { enqueueCommand } from "./commands.js";
import { createElement, formatCount, getElementById } from "./elements.js";
import { getClassNames, page } from "./page.js";

const dialog = getElementById("naming");
const form = dialog.querySelector("form");
const { old: oldNameSelect, typed: nameInput } = form.elements;
const [messageElement, confirmButton] = [form.querySelector("p"), form.querySelector(".primary")];

export function openAddClassDialog() {
  openDialog("Add a class", false, () => enqueueCommand("createClass", nameInput.value));
  const selectedCount = page.selectedIndices.size;
  form.oninput = null;
  messageElement.textContent = selectedCount
    ? `The ${formatCount(selectedCount, "selected roof")} will get it.`
    : "";
  confirmButton.textContent = selectedCount ? "Add and give" : "Add";
}

export function openRenameClassDialog(name = getClassNames()[0]) {
  if (!name) return;
  openDialog("Rename a class", true, () =>
    enqueueCommand("saveClassName", oldNameSelect.value, nameInput.value),
  );
  oldNameSelect.value = name;
  form.oninput = () => {
    const matchesInput = (className) =>
      className.toLowerCase() === nameInput.value.trim().toLowerCase();
    const isMerge = getClassNames().some(
      (className) => className !== oldNameSelect.value && matchesInput(className),
    );
    messageElement.textContent = isMerge
      ? "The two classes become one. This cannot be undone."
      : "";
    confirmButton.textContent = isMerge ? "Merge" : "Rename";
  };
  form.oninput();
}

function openDialog(title, isRename, onConfirm) {
  const createOptions = () =>
    getClassNames().map((name) => createElement("option", { value: name }, name));
  getElementById("naming-title").textContent = title;
  getElementById("naming-old").hidden = !isRename;
  getElementById("known").replaceChildren(...createOptions());
  oldNameSelect.replaceChildren(...createOptions());
  nameInput.value = "";
  form.onsubmit = () => {
    onConfirm();
  };
  dialog.showModal();
  nameInput.focus();
}
