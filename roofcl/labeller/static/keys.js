// Key bindings. The help dialog is generated from the same table.

import { SELECTION_KEYS } from "./grid.js";

// Each entry is [displayed keys, description, optional map from `event.key` to command name].
export const KEY_BINDINGS = [
  ["a b c \u2026", "Pick the roof with that letter, or let it go"],
  ["1\u20139", "Give that class to the picked roofs, or else to the one at the cursor"],
  ["0", "unclear: you looked, and cannot tell"],
  ["Enter", "Accept the remaining suggestions, and turn the page", { Enter: "accept" }],
  ["PgDn", "Turn the page without accepting", { PageDown: "skip" }],
  ["\u232b Ctrl+Z", "Undo", { Backspace: "undo", "Ctrl+z": "undo" }],
  ["Del", "Clear the check", { Delete: "clear" }],
  [
    "\u2190 \u2191 \u2193 \u2192",
    "Move the cursor. With Shift, pick roofs on the way.",
    { ArrowLeft: "left", ArrowUp: "up", ArrowDown: "down", ArrowRight: "right" },
  ],
  ["Ctrl+A", "Pick all roofs that have no check", { "Ctrl+a": "selectUnchecked" }],
  ["Esc", "Pick none", { Escape: "deselect" }],
  ["Space", "Look closer, with the surroundings", { " ": "enlarge" }],
  [".", "Hide or show the outlines", { ".": "outlines" }],
  ["=", "Show the roofs most like the one at the cursor", { "=": "like" }],
  ["[ ]", "The previous or the next view", { "[": "previousView", "]": "nextView" }],
  ["+", "Add a class, or give one by its name", { "+": "addClass" }],
  ["F2", "Rename or merge a class", { F2: "renameClass" }],
  ["Ctrl+Enter", "Train, and update the map", { "Ctrl+Enter": "train" }],
  ["?", "Show these keys", { "?": "help" }],
];
const COMMAND_BY_KEY = Object.assign({}, ...KEY_BINDINGS.map(([, , commands]) => commands));

/** Return [command, optional argument] for `event`, or a falsy value if the key is unbound. */
export function resolveKeyCommand(event) {
  const { key, code, shiftKey, altKey } = event;
  if ((event.ctrlKey || event.metaKey) && !altKey) {
    // Windows reports AltGr as Ctrl and Alt
    const command = COMMAND_BY_KEY[`Ctrl+${key}`];
    return command && [command];
  }
  if (key in COMMAND_BY_KEY && !(altKey && key.length > 1)) return [COMMAND_BY_KEY[key], shiftKey];
  if (altKey) return undefined;
  // If the keyboard layout yields no Latin letter or digit, use the physical key (`event.code`).
  const digit = /^\d$/.test(key) ? key : code.match(/^Digit(\d)$/)?.[1];
  if (digit) return digit === "0" ? ["unclear"] : ["assignClassByNumber", Number(digit)];
  const physicalLetter = /^[^\x20-\x7e]$/.test(key) && code.match(/^Key(\w)$/)?.[1];
  const letter = physicalLetter ? (shiftKey ? physicalLetter : physicalLetter.toLowerCase()) : key;
  return (
    letter.length === 1 &&
    SELECTION_KEYS.includes(letter) && ["toggleSelection", SELECTION_KEYS.indexOf(letter)]
  );
}
