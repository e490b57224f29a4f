// Render the view tabs, the footer's hint and buttons, and the empty-state message.

import { enqueueCommand } from "./commands.js";
import {
  createElement,
  createSpan,
  formatCount,
  getElementById,
  renderIfChanged,
} from "./elements.js";
import { applyClassColour, getAcceptableRoofs, getViews, page } from "./page.js";

const CORRECTION_HINT = "Pick the wrong ones by letter or click, and type their number.";
const VIEW_TEXTS = {
  review: {
    title: "Review",
    hint: CORRECTION_HINT,
    empty: ["Nothing is left to review", "Every roof has a check or a label, or was skipped."],
  },
  class: {
    title: "By class",
    hint: `The surest come first. ${CORRECTION_HINT}`,
    empty: ["No more of this class", "No other roof is suggested for it."],
  },
  like: {
    title: "Alike",
    hint: "The roof that you chose, and those most like it. Ctrl+A picks all that have no check.",
    empty: ["No more like it", "All others have a check or a label, or are not looked at yet."],
  },
  doubted: {
    title: "Doubtful labels",
    hint: "Where the suggestion contradicts the label. A check overrules a label.",
    empty: ["No label is in doubt", "The suggestions agree with all labels that have no check."],
  },
  checked: {
    title: "Checked",
    hint: "The latest come first, from here and from QGIS.",
    empty: ["No more checks", "Roofs that you check, here or in QGIS, are listed here."],
  },
  audit: {
    title: "Audit",
    hint: "Type a number for each roof in turn, or 0 if you cannot tell.",
    empty: [
      "How right is the map?",
      "The audit shows roofs drawn at random, with their predictions hidden. Your answers " +
        "measure the accuracy and each class's share, and no model learns from them. " +
        "One or two hundred give a useful figure.",
    ],
  },
};

export function renderBars() {
  const { view, state, roofs, loading } = page;
  const views = getViews();
  const mainViews = views.filter(
    ({ kind: viewType }, index) => viewType !== views[index - 1]?.kind,
  );
  const classViews = views.filter(({ kind: viewType }) => viewType === "class");
  renderIfChanged(getElementById("views"), [mainViews, view.kind], () =>
    mainViews.map((tabView) =>
      createTab(tabView, tabView.kind === view.kind, VIEW_TEXTS[tabView.kind].title),
    ),
  );
  renderIfChanged(getElementById("subviews"), [classViews, view], () =>
    classViews.map((tabView) =>
      applyClassColour(
        createTab(
          tabView,
          tabView.of === view.of,
          createSpan("swatch"),
          createSpan("name", tabView.of),
        ),
        tabView.of,
      ),
    ),
  );
  getElementById("subviews").hidden = view.kind !== "class";
  getElementById("outlines").ariaPressed = page.showOutlines;

  const lacksSuggestions =
    view.kind === "review" && roofs.length && roofs.every((roof) => !roof.suggestion);
  getElementById("hint").textContent = lacksSuggestions
    ? "Pick roofs by letter or click, and give them a class. Suggestions begin on the next page."
    : VIEW_TEXTS[view.kind].hint;
  getElementById("saved").textContent = page.saveMessage;
  getElementById("undo").disabled = !page.undoStack.length;
  getElementById("skip").disabled = view.kind === "audit" || !roofs.length;
  getElementById("accept").lastChild.textContent = getAcceptButtonText();
  getElementById("accept").disabled =
    view.kind === "audit" && !(state.hasModel && (state.audit.canGrow || roofs.length));

  const [title, text] = VIEW_TEXTS[view.kind].empty;
  const modelHint =
    view.kind === "audit" && !state.hasModel && "It needs a model: train one first.";
  getElementById("empty").hidden = roofs.length > 0 || loading;
  renderIfChanged(getElementById("empty"), [title, modelHint], () => [
    createElement("h2", {}, title),
    createElement("p", {}, text),
    modelHint && createElement("p", {}, modelHint),
  ]);
}

function createTab(view, isActive, ...children) {
  return createElement(
    "button",
    { ariaPressed: isActive, onclick: () => enqueueCommand("openView", view) },
    ...children,
  );
}

function getAcceptButtonText() {
  if (page.view.kind === "audit") {
    return page.state.audit.answered || page.roofs.length ? "Draw more roofs" : "Begin the audit";
  }
  if (getAcceptableRoofs().length)
    return `Accept ${formatCount(getAcceptableRoofs().length, "suggestion")}`;
  return page.roofs.length ? "Next page" : "Look again";
}
