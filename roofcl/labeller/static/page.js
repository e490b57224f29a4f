// The UI state of this browser tab. Commands mutate it, and `render` in main.js renders it.

export const page = {
  state: null, // server state: classes, counts, training progress and audit
  view: { kind: "review", of: "" },
  roofs: [],
  cursor: 0,
  selectedIndices: new Set(), // indices into `roofs`
  skippedIds: [], // ids of the roofs that were skipped in this view
  undoStack: [],
  showOutlines: true,
  loading: true,
  saveMessage: "",
  errorMessage: "",
};

/** Return the roof indices that a class key applies to: the selection, or else the cursor. */
export function getTargetIndices() {
  if (page.selectedIndices.size) return [...page.selectedIndices];
  return page.roofs.length ? [page.cursor] : [];
}

export const getAcceptableRoofs = () => page.roofs.filter((roof) => !roof.check && roof.suggestion);

export const getClassNames = () => page.state.classes.map(({ name }) => name);

/** Set `--colour` on `node` to the colour of class `name` (cleared if unknown); return `node`. */
export function applyClassColour(node, name) {
  const { colour = "" } = page.state.classes.find((entry) => entry.name === name) ?? {};
  node.style.setProperty("--colour", colour);
  return node;
}

/** Return the views in the order in which the `[` and `]` keys cycle through them. */
export function getViews() {
  const { classes, labelled: labelledCount } = page.state;
  return [
    { kind: "review", of: "" },
    ...classes.map(({ name }) => ({ kind: "class", of: name })),
    ...(page.view.kind === "like" ? [page.view] : []),
    ...(labelledCount ? [{ kind: "doubted", of: "" }] : []),
    { kind: "checked", of: "" },
    { kind: "audit", of: "" },
  ];
}
