// The panel of audit metrics beside the grid.

import { createElement, formatCount, getElementById, renderIfChanged } from "./elements.js";
import { page } from "./page.js";

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const formatInterval = ({ low, high }) => `${Math.round(100 * low)}\u2013${Math.round(100 * high)}`;
const createMutedParagraph = (text) => createElement("p", { className: "quiet" }, text);

export function renderAuditMetrics() {
  const { answered: annotatedCount, waiting: pendingCount, figures: metrics } = page.state.audit;
  const panel = getElementById("figures");
  panel.hidden = page.view.kind !== "audit" || !(annotatedCount || pendingCount);
  // Freeze the metrics while annotations are pending: each update would leak a prediction.
  const isFrozen = pendingCount > 0 && panel.dataset.drawn;
  if (panel.hidden) delete panel.dataset.drawn;
  if (panel.hidden || isFrozen) return;
  panel.dataset.drawn = true;
  renderIfChanged(panel, metrics, () => [
    createElement("h2", {}, "Accuracy of the model"),
    ...(metrics
      ? createSummary(metrics)
      : [createMutedParagraph("The figures come once this page is answered.")]),
  ]);
}

function createSummary({
  accuracy,
  audited: roofCount,
  classes,
  more_to_halve: additionalRoofCount,
}) {
  const headerCells = ["", "Precision", "Recall", "Share"].map((text) =>
    createElement("th", {}, text),
  );
  return [
    createElement("p", { className: "headline" }, formatPercent(accuracy.value)),
    createMutedParagraph(
      `${formatInterval(accuracy)}% with 95% confidence, from ${formatCount(roofCount, "roof")}. ` +
        (additionalRoofCount
          ? `Another ${additionalRoofCount.toLocaleString("en")} would halve the intervals.`
          : ""),
    ),
    createElement(
      "table",
      {},
      createElement("tr", {}, ...headerCells),
      ...classes.map(createClassRow),
    ),
    createMutedParagraph("The report has these too, with each class's share of the roof area."),
  ];
}

function createClassRow({ name, precision, recall, share: fraction }) {
  const cells = [precision, recall, fraction].map((estimate) =>
    estimate
      ? createElement(
          "td",
          {},
          formatPercent(estimate.value),
          createElement("small", {}, formatInterval(estimate)),
        )
      : createElement("td", {}, "\u2013"),
  );
  return createElement("tr", {}, createElement("td", {}, name), ...cells);
}
