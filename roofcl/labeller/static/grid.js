// The grid of roof tiles, sized to fill the viewport without scrolling.

import {
  createElement,
  createSpan,
  createThumbnailLayers,
  getElementById,
  renderIfChanged,
} from "./elements.js";
import { applyClassColour, getClassNames, page } from "./page.js";

export const SELECTION_KEYS = "abcdefghijklmnopqrstuvwxABCDEFGHIJKLMNOPQRSTUVWX";
const GAP_PIXELS = 8; // must match the #grid gap in roofs.css
const CAPTION_HEIGHT_REM = 1.8;
const LARGE_VIEWPORT_AREA = 2.2e6; // square pixels
const SMALL_PAGE_SIZES = [20, 21, 24];
const LARGE_PAGE_SIZES = [36, 40, 45, 48];

const grid = getElementById("grid");
let layout = { columnCount: 1, tileSize: 0 };
let renderedRoofs = [];

export const getColumnCount = () => layout.columnCount;

/** Return the page size (roof count) whose layout scores highest for the size of #stage. */
export function computePageSize() {
  const { clientWidth, clientHeight } = getElementById("stage");
  const sizes =
    clientWidth * clientHeight > LARGE_VIEWPORT_AREA ? LARGE_PAGE_SIZES : SMALL_PAGE_SIZES;
  return selectBestLayout(
    sizes.map((roofCount) => computeLayout(roofCount, clientWidth, clientHeight)),
  ).roofCount;
}

const selectBestLayout = (layouts) =>
  layouts.reduce((best, candidate) => (candidate.score > best.score ? candidate : best));

/** Return the layout with the largest total tile area, penalised by 20% for a partial last row. */
function computeLayout(roofCount, width, height) {
  const captionHeight =
    CAPTION_HEIGHT_REM * parseFloat(getComputedStyle(document.documentElement).fontSize);
  return selectBestLayout(
    Array.from({ length: roofCount }, (_, index) => {
      const [columnCount, rowCount] = [index + 1, Math.ceil(roofCount / (index + 1))];
      const tileSize = Math.floor(
        Math.min(width / columnCount, height / rowCount - captionHeight) - GAP_PIXELS,
      );
      return {
        roofCount,
        columnCount,
        tileSize,
        score: tileSize ** 2 * roofCount * (roofCount % columnCount ? 0.8 : 1),
      };
    }),
  );
}

export function fitGrid() {
  layout = computeLayout(
    Math.max(page.roofs.length, computePageSize()),
    grid.clientWidth,
    grid.clientHeight,
  );
  grid.style.setProperty("--columns", layout.columnCount);
  grid.style.setProperty("--side", `${layout.tileSize}px`);
}

export function renderGrid() {
  if (renderedRoofs !== page.roofs) grid.replaceChildren(...page.roofs.map(createTile));
  renderedRoofs = page.roofs;
  grid.hidden = !page.roofs.length && !page.loading;
  grid.ariaBusy = page.loading;
  grid.setAttribute("aria-activedescendant", `roof-${page.cursor}`);
  page.roofs.forEach((roof, index) => updateTile(grid.children[index], roof, index));
  fitGrid();
}

function createTile(roof, index) {
  const enlargeButton = createElement(
    "button",
    { className: "enlarge", title: "Look closer", tabIndex: -1 },
    "\u2922",
  );
  const tile = createElement(
    "div",
    { className: "roof", id: `roof-${index}`, role: "option" },
    createElement("div", { className: "picture" }),
    createElement("div", { className: "caption" }),
    createElement("kbd", { className: "letter" }, SELECTION_KEYS[index]),
    roof.label && createSpan("label name", `label: ${roof.label}`),
    enlargeButton,
  );
  Object.assign(tile.dataset, { place: index, fid: roof.fid });
  return tile;
}

function updateTile(tile, roof, index) {
  const [thumbnailElement, caption] = tile.children;
  const name = roof.check || roof.suggestion;
  const classNumber = getClassNames().indexOf(name) + 1;
  tile.classList.toggle("checked", Boolean(roof.check));
  tile.classList.toggle("cursor", index === page.cursor);
  tile.ariaSelected = page.selectedIndices.has(index);
  tile.ariaLabel = `${SELECTION_KEYS[index]}: ${formatRoofStatus(roof)}`;
  renderIfChanged(thumbnailElement, roof.picture.metres + roof.picture.outline, () =>
    createThumbnailLayers(roof.picture),
  );
  renderIfChanged(applyClassColour(caption, name), [name, classNumber, roof.check], () => [
    classNumber && createElement("b", {}, `${classNumber}`),
    createSpan("name", name),
    name && createSpan("sign", roof.check ? "\u2713" : "?"),
  ]);
}

export function formatRoofStatus({ check, suggestion }) {
  if (check) return `Checked as ${check}`;
  return suggestion ? `Suggested: ${suggestion}` : "No class yet";
}
