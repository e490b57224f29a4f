// Entry point: bind keyboard and mouse events to commands, and render on each state change.

import { renderBars } from "./bars.js";
import { renderDetailView, toggleDetailView } from "./closer.js";
import { enqueueCommand, isIdle, stateEvents } from "./commands.js";
import { openAddClassDialog, openRenameClassDialog } from "./dialogs.js";
import { createElement, getElementById } from "./elements.js";
import { renderAuditMetrics } from "./figures.js";
import { fitGrid, renderGrid } from "./grid.js";
import { KEY_BINDINGS, resolveKeyCommand } from "./keys.js";
import { page } from "./page.js";
import { renderPalette } from "./palette.js";

const REFRESH_INTERVAL_MILLISECONDS = 1000;
const DIALOG_COMMANDS = {
  enlarge: toggleDetailView,
  addClass: openAddClassDialog,
  renameClass: () => openRenameClassDialog(),
  help: () => getElementById("help").showModal(),
};
const DETAIL_VIEW_COMMANDS =
  /^(enlarge|left|right|up|down|assignClassByNumber|unclear|clear|undo|outlines)$/;
const REPEATABLE_COMMANDS = /^(left|right|up|down)$/; // excludes accept: Enter must not auto-repeat

/** Run `command`. Dialog commands bypass the queue, so that the dialog receives the next keys. */
function dispatchCommand(command, ...args) {
  if (command in DIALOG_COMMANDS) DIALOG_COMMANDS[command]();
  else enqueueCommand(command, ...args);
}

function render() {
  Object.assign(getElementById("problem"), {
    textContent: page.errorMessage,
    hidden: !page.errorMessage,
  });
  document.body.classList.toggle("no-outlines", !page.showOutlines);
  document.body.ariaBusy = !isIdle();
  if (!page.state) return;
  for (const renderComponent of [
    renderPalette,
    renderBars,
    renderAuditMetrics,
    renderGrid,
    renderDetailView,
  ])
    renderComponent();
}

function handleKeyDown(event) {
  const [command, ...args] = resolveKeyCommand(event) || [];
  const dialog = document.querySelector("dialog[open]");
  const activatesButton = event.target.matches("button") && [" ", "Enter"].includes(event.key);
  if (!command || activatesButton) return;
  if (dialog && !(dialog.id === "closer" && DETAIL_VIEW_COMMANDS.test(command))) return;
  event.preventDefault();
  if (event.repeat && !REPEATABLE_COMMANDS.test(command)) return;
  // In the detail view, Shift+arrow must not extend the selection, which is not visible.
  const isDetailViewMove = dialog && REPEATABLE_COMMANDS.test(command);
  dispatchCommand(command, ...(isDetailViewMove ? [] : args));
}

function handleClick({ target, shiftKey, detail }) {
  const [button, tile] = [target.closest("button"), target.closest(".roof")];
  if (tile && (button || detail === 2)) {
    enqueueCommand("setCursor", Number(tile.dataset.place));
    dispatchCommand("enlarge");
  } else if (tile) {
    enqueueCommand(shiftKey ? "selectUpTo" : "toggleSelection", Number(tile.dataset.place));
  } else if (button?.dataset.command) {
    dispatchCommand(button.dataset.command);
  } else if (target.matches("[data-close], #closer")) {
    // a click on the backdrop targets the <dialog> element
    target.closest("dialog").close();
  }
}

getElementById("help")
  .querySelector("dl")
  .append(
    ...KEY_BINDINGS.flatMap(([keys, description]) => [
      createElement("dt", {}, ...keys.split(" ").map((key) => createElement("kbd", {}, key))),
      createElement("dd", {}, description),
    ]),
  );
stateEvents.addEventListener("change", render);
addEventListener("keydown", handleKeyDown);
addEventListener("click", handleClick);
// Prevent a clicked button from taking focus; otherwise the next Enter would activate it again.
addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
addEventListener("resize", fitGrid);
setInterval(
  () => isIdle() && !document.hidden && enqueueCommand("refresh"),
  REFRESH_INTERVAL_MILLISECONDS,
);
getElementById("grid").focus();
enqueueCommand("openView", page.view);
