// The detail view: a dialog with a large thumbnail of the roof at the cursor and its surroundings.

import { postAction } from "./api.js";
import { enqueueCommand } from "./commands.js";
import {
  createElement,
  createSpan,
  createThumbnailLayers,
  getElementById,
  renderIfChanged,
} from "./elements.js";
import { formatRoofStatus } from "./grid.js";
import { getClassNames, page } from "./page.js";
import { createClassButton } from "./palette.js";

const SCALE_BAR_LENGTHS_METRES = [500, 200, 100, 50, 20, 10, 5, 2, 1];
const dialog = getElementById("closer");
const queryDialog = (selector) => dialog.querySelector(selector);

export function toggleDetailView() {
  if (dialog.open || !page.roofs.length) return dialog.close();
  enqueueCommand("deselect"); // digit keys must apply to the displayed roof, not to the selection
  dialog.showModal();
  dialog.focus();
  renderDetailView();
}

export function renderDetailView() {
  const roof = page.roofs[page.cursor];
  if (!roof) dialog.close();
  if (!dialog.open) return;
  fetchDetailThumbnail(roof);
  fetchDetailThumbnail(page.roofs[page.cursor + 1]);
  const thumbnail = roof.detailThumbnail ?? roof.picture;
  renderIfChanged(queryDialog(".picture"), [roof.id, thumbnail.metres], () => [
    ...createThumbnailLayers(thumbnail),
    createScaleBar(thumbnail.metres),
  ]);
  queryDialog("h2").textContent = formatRoofStatus(roof);
  queryDialog(".facts").textContent = [
    `fid ${roof.fid} \u00b7 ${roof.sides.map((side) => side.toFixed(1)).join(" \u00d7 ")} m`,
    roof.label && `Its label: ${roof.label}`,
    roof.detailThumbnail === null && "The imagery is out of reach, so this is only the chip.",
  ]
    .filter(Boolean)
    .join("\n");
  renderIfChanged(queryDialog(".choices"), getClassNames(), () => {
    const unclearProperties = { className: "line", onclick: () => enqueueCommand("unclear") };
    const buttons = getClassNames().map((name, index) => createClassButton(name, index));
    buttons.push(
      createElement("button", unclearProperties, createElement("kbd", {}, "0"), "unclear"),
    );
    return buttons.map((button) => createElement("li", {}, button));
  });
}

async function fetchDetailThumbnail(roof) {
  if (!roof || "detailThumbnail" in roof) return;
  roof.detailThumbnail = undefined;
  const thumbnails = await postAction("pictures", { ids: [roof.id], large: true }).catch(
    () => ({}),
  );
  roof.detailThumbnail = thumbnails[roof.id] ?? null;
  renderDetailView();
}

function createScaleBar(imageWidthMetres) {
  const metres = SCALE_BAR_LENGTHS_METRES.find((length) => length < imageWidthMetres / 4) ?? 1;
  const bar = createSpan("scale", `${metres} m`);
  bar.style.width = `${(100 * metres) / imageWidthMetres}%`;
  return bar;
}
