// DOM helpers. String children become text nodes, so user input is never parsed as HTML.

export const getElementById = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const createSpan = (className, text = "") => createElement("span", { className }, text);

export const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Return a thumbnail's layers: an <img> of `image` and an SVG overlay of footprint `outline`. */
export function createThumbnailLayers({ image, outline }) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 100 100");
  path.setAttribute("d", outline);
  svg.append(path);
  return [createElement("img", { src: image, alt: "", draggable: false }), svg];
}

const renderKeys = new WeakMap();

/**
 * Replace the children of `parent` only if `dependencies` changed since the last render, which
 * preserves focus and in-progress clicks.
 */
export function renderIfChanged(parent, dependencies, createChildren) {
  const renderKey = JSON.stringify(dependencies);
  if (renderKeys.get(parent) === renderKey) return;
  renderKeys.set(parent, renderKey);
  parent.replaceChildren(...createChildren().filter(Boolean));
}
