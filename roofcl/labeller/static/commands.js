// Commands for keys and buttons. They run sequentially in a queue, so that a key pressed while a
// request is pending applies to the state after its response.

import { ServerUnreachableError, postAction } from "./api.js";
import { formatCount } from "./elements.js";
import { computePageSize, getColumnCount } from "./grid.js";
import { getAcceptableRoofs, getClassNames, getTargetIndices, getViews, page } from "./page.js";

let queue = Promise.resolve();
let pendingCount = 0;

export const stateEvents = new EventTarget();
export const isIdle = () => !pendingCount;
const dispatchChange = () => stateEvents.dispatchEvent(new Event("change"));

export function enqueueCommand(command, ...args) {
  pendingCount += 1;
  document.body.ariaBusy = true;
  queue = queue.then(async () => {
    try {
      if (command !== "refresh" || page.errorMessage === new ServerUnreachableError().message)
        page.errorMessage = "";
      await commands[command](...args);
    } catch (error) {
      page.errorMessage = error.message;
      page.loading = false;
    }
    pendingCount -= 1;
    dispatchChange();
  });
  return queue;
}

async function sendRequest(action, payload) {
  const response = await postAction(action, payload);
  page.state = response.state;
  return response;
}

async function loadPage() {
  page.loading = true;
  dispatchChange();
  const { roofs } = await sendRequest("page", {
    view: page.view,
    size: computePageSize(),
    passed: page.skippedIds,
  });
  setRoofs(roofs);
}

function setRoofs(roofs, cursor = 0) {
  Object.assign(page, { roofs, cursor, selectedIndices: new Set(), loading: false });
  loadImageryThumbnails(roofs);
}

/** Replace the chip thumbnails of `roofs` with imagery thumbnails, if the imagery is available. */
async function loadImageryThumbnails(roofs) {
  if (!roofs.length) return;
  const ids = roofs.map(({ id }) => id);
  const thumbnails = await postAction("pictures", { ids, large: false }).catch(() => ({}));
  for (const roof of roofs) roof.picture = thumbnails[roof.id] ?? roof.picture;
  dispatchChange();
}

async function fetchChecks() {
  const { checks } = await sendRequest("state", { ids: page.roofs.map(({ id }) => id) });
  for (const roof of page.roofs) roof.check = checks[roof.id];
}

/** Save `changes` and return their inverses. `roof.check` is updated only after the response. */
async function saveChanges(changes) {
  const { undo: inverseChanges, checks } = await sendRequest("decide", { changes });
  for (const roof of page.roofs) roof.check = checks[roof.id] ?? roof.check;
  return inverseChanges;
}

async function saveWithUndo(changes, messageSuffix) {
  const { view, roofs, cursor, skippedIds } = page;
  const inverseChanges = await saveChanges(changes);
  if (inverseChanges.length)
    page.undoStack.push({ inverseChanges, view, roofs, cursor, skippedIds });
  page.saveMessage = `Saved ${formatCount(inverseChanges.length, "roof")}${messageSuffix}`;
}

function moveCursor(offset, extendSelection) {
  const index = page.cursor + offset;
  if (index < 0 || index >= page.roofs.length) return;
  if (extendSelection) page.selectedIndices.add(page.cursor).add(index);
  page.cursor = index;
}

function cycleView(offset) {
  const views = getViews();
  const index = views.findIndex(
    ({ kind: viewType, of: subject }) => viewType === page.view.kind && subject === page.view.of,
  );
  return commands.openView(views.at((index + offset) % views.length));
}

const commands = {
  async refresh() {
    const previousEmbeddedCount = page.state?.embedding.done;
    await fetchChecks();
    if (!page.roofs.length && page.state.embedding.done !== previousEmbeddedCount) await loadPage();
  },

  async openView(view) {
    Object.assign(page, { view, skippedIds: [] });
    await loadPage();
  },
  nextView: () => cycleView(1),
  previousView: () => cycleView(-1),
  like: () =>
    page.roofs.length && commands.openView({ kind: "like", of: page.roofs[page.cursor].id }),
  outlines: () => {
    page.showOutlines = !page.showOutlines;
  },

  left: (extendSelection) => moveCursor(-1, extendSelection),
  right: (extendSelection) => moveCursor(1, extendSelection),
  up: (extendSelection) => moveCursor(-getColumnCount(), extendSelection),
  down: (extendSelection) => moveCursor(getColumnCount(), extendSelection),
  setCursor: (index) => {
    page.cursor = index;
  },
  toggleSelection(index) {
    if (index >= page.roofs.length) return;
    if (!page.selectedIndices.delete(index)) page.selectedIndices.add(index);
    page.cursor = index;
  },
  selectUpTo(index) {
    const [firstIndex, lastIndex] = [page.cursor, index].sort((a, b) => a - b);
    for (let rangeIndex = firstIndex; rangeIndex <= lastIndex; rangeIndex += 1)
      page.selectedIndices.add(rangeIndex);
    page.cursor = index;
  },
  selectUnchecked() {
    page.selectedIndices = new Set(
      [...page.roofs.keys()].filter((index) => !page.roofs[index].check),
    );
  },
  deselect: () => page.selectedIndices.clear(),

  async assignClass(text) {
    const changes = getTargetIndices().map((index) => ({
      id: page.roofs[index].id,
      text,
      expected: null,
    }));
    if (!changes.length) return;
    await saveWithUndo(changes, text ? ` as ${text}` : " as not checked");
    if (!page.selectedIndices.size && text) moveCursor(1);
    page.selectedIndices.clear();
  },
  assignClassByNumber: (classNumber) =>
    getClassNames()[classNumber - 1] && commands.assignClass(getClassNames()[classNumber - 1]),
  unclear: () => commands.assignClass("unclear"),
  clear: () => commands.assignClass(""),

  async accept() {
    if (page.view.kind === "audit") return commands.extendAudit();
    // `expected: ""` prevents overwriting a check saved concurrently by another tab or by QGIS.
    const changes = getAcceptableRoofs().map(({ id, suggestion }) => ({
      id,
      text: suggestion,
      expected: "",
    }));
    if (changes.length) await saveWithUndo(changes, " as suggested");
    await commands.skip();
  },
  async skip() {
    if (page.view.kind === "audit") return;
    const skippedRoofs = page.roofs.filter(({ check }) => !check || page.view.kind === "checked");
    page.skippedIds = page.roofs.length
      ? [...page.skippedIds, ...skippedRoofs.map(({ id }) => id)]
      : [];
    await loadPage();
  },
  async extendAudit() {
    const uncheckedIndex = page.roofs.findIndex(({ check }) => !check);
    if (uncheckedIndex >= 0) {
      page.cursor = uncheckedIndex;
      throw new Error("Answer every roof of this page first. If you cannot tell, give it 0.");
    }
    await sendRequest("draw", { size: computePageSize() });
    await loadPage();
  },
  async undo() {
    if (!page.undoStack.length) return;
    const { inverseChanges, view, roofs, cursor, skippedIds } = page.undoStack.at(-1);
    const revertedChanges = await saveChanges(inverseChanges);
    page.undoStack.pop();
    Object.assign(page, { view, roofs, cursor, skippedIds, selectedIndices: new Set() });
    page.saveMessage = `Undone for ${formatCount(revertedChanges.length, "roof")}`;
    await fetchChecks();
  },

  /** Add class `name` and assign it to the selection. Also assigns classes with no digit key. */
  async createClass(name) {
    const { added } = await sendRequest("add-classes", { names: [name] });
    if (page.selectedIndices.size) await commands.assignClass(added[0]);
  },
  addShapes: () => sendRequest("add-classes", { names: page.state.shapes }),
  async saveClassName(oldName, newName) {
    const { name } = await sendRequest("rename-class", { old: oldName, new: newName });
    for (const roof of page.roofs) {
      for (const key of ["suggestion", "label"]) if (roof[key] === oldName) roof[key] = name;
    }
    if (page.view.kind === "class" && page.view.of === oldName)
      page.view = { kind: "class", of: name };
    page.undoStack = []; // its entries refer to `oldName`
    await fetchChecks();
  },

  train: () => sendRequest("train"),
  stopTraining: () => sendRequest("stop-training"),
};
