"""Drive the labelling page in headless Chromium. Also used by the tests."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from playwright.sync_api import Browser, Page, sync_playwright

CHROMIUM = shutil.which("chromium")
LAPTOP, LARGE_SCREEN = (1366, 768), (2560, 1440)
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
_READ_TILES_SCRIPT = """tiles => tiles.map(tile => [
    Number(tile.dataset.fid),
    tile.querySelector(".letter").textContent,
    tile.querySelector(".caption .name").textContent,
    tile.classList.contains("checked"),
])"""


class Tile(NamedTuple):
    fid: int
    letter: str
    name: str  # of the displayed class
    is_checked: bool


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


class Tab:
    """A browser tab. Each action blocks until the page has processed it."""

    def __init__(self, browser: Browser, screen: tuple[int, int] = LAPTOP) -> None:
        self.page: Page = browser.new_page(viewport={"width": screen[0], "height": screen[1]})
        self.action_count = 0  # key presses and clicks

    def open(self, address: str) -> "Tab":
        self.page.goto(address)
        self._wait_until_idle()
        return self

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)
        self.action_count += len(keys) + sum(map(str.isupper, keys))  # a capital needs Shift too
        self._wait_until_idle()

    def click(self, selector: str) -> None:
        self.page.click(selector)
        self.action_count += 1
        self._wait_until_idle()

    def add_class(self, name: str) -> None:
        self.press("+")
        self.page.keyboard.type(name)
        self.press("Enter")

    def get_tiles(self) -> list[Tile]:
        return [Tile(*tile) for tile in self.page.eval_on_selector_all(".roof", _READ_TILES_SCRIPT)]

    def classes(self) -> list[str]:
        return self.page.locator("#classes .name").all_text_contents()

    def wait_for_embeddings(self) -> None:
        self.page.wait_for_selector("#progress", state="hidden", timeout=600_000)

    def correct_labels(self, truth: Mapping[int, str], by_mouse: bool = False) -> None:
        """Relabel, class by class, each displayed roof whose class differs from `truth[fid]`."""
        tiles = self.get_tiles()
        for class_key, name in enumerate(self.classes(), 1):
            misclassified = [tile for tile in tiles if tile.name != name == truth[tile.fid]]
            if misclassified and by_mouse:
                for tile in misclassified:
                    self.click(f'.roof[data-fid="{tile.fid}"]')
                self.click(f"#classes li:nth-child({class_key}) .line")
            elif misclassified:
                self.press(*(tile.letter for tile in misclassified), str(class_key))

    def _wait_until_idle(self) -> None:
        self.page.wait_for_function("() => document.body.ariaBusy === 'false'", polling=5)


def count_actions(tab: Tab, roof_count: int, right: float, by_mouse: bool) -> int:
    """Return the number of key presses or clicks needed to check `roof_count` roofs.

    `accuracy` is the simulated fraction of correct suggestions.
    """
    classes, initial_actions, visited_count = tab.classes(), tab.action_count, 0
    while visited_count < roof_count:
        truth = {}
        for tile in tab.get_tiles():
            visited_count += 1
            is_wrong = (
                round(visited_count * (1 - right)) > round((visited_count - 1) * (1 - right))
                and visited_count <= roof_count
            )
            class_offset = (1 + visited_count % (len(classes) - 1)) * is_wrong
            truth[tile.fid] = classes[(classes.index(tile.name) + class_offset) % len(classes)]
        tab.correct_labels(truth, by_mouse)
        if by_mouse:
            tab.click("#accept")
        else:
            tab.press("Enter")
    return tab.action_count - initial_actions
