// The sidebar: the class list with its key bindings, and the training status.

import { enqueueCommand } from "./commands.js";
import { openRenameClassDialog } from "./dialogs.js";
import { createElement, createSpan, getElementById, renderIfChanged } from "./elements.js";
import { applyClassColour, page } from "./page.js";

const MIN_EXAMPLES_PER_CLASS = 2; // required to train on a class

export function createClassButton(name, index, ...extraChildren) {
  const keyElement = createElement("kbd", {}, index < 9 ? `${index + 1}` : "+");
  const properties = {
    className: "line",
    title: name,
    onclick: () => enqueueCommand("assignClass", name),
  };
  const button = createElement(
    "button",
    properties,
    keyElement,
    createSpan("swatch"),
    createSpan("name", name),
    ...extraChildren,
  );
  return applyClassColour(button, name);
}

export function renderPalette() {
  const {
    task,
    footprints,
    roofs: roofCount,
    checked: checkedCount,
    unclear: unclearCount,
    classes,
  } = page.state;
  document.title = `${task} \u00b7 ${footprints} \u00b7 roofcl`;
  getElementById("task").textContent = task;
  getElementById("tally").textContent =
    `${checkedCount.toLocaleString("en")} of ${roofCount.toLocaleString("en")} checked`;
  getElementById("unclear").textContent = unclearCount || "";
  getElementById("no-classes").hidden = classes.length > 0;
  renderIfChanged(getElementById("classes"), classes, () => classes.map(createClassItem));
  renderTrainingStatus(page.state);
}

function createClassItem({ name, checks: checkCount }, index) {
  const title = `Rename ${name}`;
  const renameProperties = {
    className: "rename",
    title,
    ariaLabel: title,
    onclick: () => openRenameClassDialog(name),
  };
  const button = createClassButton(
    name,
    index,
    createSpan("count", checkCount ? `${checkCount}` : ""),
  );
  return createElement("li", {}, button, createElement("button", renameProperties, "\u270e"));
}

function renderTrainingStatus(state) {
  const { training, embedding, roofs: roofCount, classes, shapes, hasModel } = state;
  const isTraining = training.state === "running";
  const isEmbedding = embedding.done < roofCount && !embedding.error;
  const trainableClasses = classes.filter(
    ({ name, examples: exampleCount }) =>
      exampleCount >= MIN_EXAMPLES_PER_CLASS || shapes.includes(name),
  );
  const canTrain = hasModel || trainableClasses.length >= 2;
  const lines = [
    training.state === "failed" ? `Training failed. ${training.title}` : training.title,
    ...(training.state === "finished" ? training.notes : []),
    isEmbedding && !isTraining && "Looking at the roofs\u2026",
    !canTrain && `To train, check ${MIN_EXAMPLES_PER_CLASS} or more roofs each of two classes.`,
    embedding.error,
    state.outputError && `Your checks are saved, but not yet in the map. ${state.outputError}`,
  ];
  const text = lines.filter(Boolean).join("\n");
  renderIfChanged(getElementById("activity"), text, () => [text]);

  const progressFraction = isTraining ? training.share : embedding.done / roofCount;
  getElementById("progress").hidden = !isTraining && !isEmbedding;
  if (progressFraction) getElementById("progress").value = progressFraction;
  else getElementById("progress").removeAttribute("value");
  Object.assign(getElementById("train"), { hidden: isTraining, disabled: !canTrain });
  getElementById("stop").hidden = !isTraining;
}
