import shutil
from contextlib import ExitStack

import pytest
import requests

import roofcl
from benchmarks.browser import CHROMIUM, Tab, launch_chromium
from tests.cli_runner import wait_until
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, read_column, run_sql


@pytest.fixture(scope="session")
def predicted_workspace_directory(town, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mapped")
    for file in town.imagery, town.footprints:
        shutil.copy(file, directory)
    run_sql(
        directory / "town.gpkg", "UPDATE buildings SET roof_type = iif(building <= 16, truth, NULL)"
    )
    paths = {"workdir": directory / "roofcl-work", "output": directory / "roofs.gpkg"}
    inputs = directory / "town.tif", directory / "town.gpkg"
    roofcl.run(
        *inputs, labels="roof_type", size=SIZE, **paths, **FAST_TRAINING_OPTIONS | {"epochs": 8}
    )
    return directory.rename(directory.with_name("mapped-moved"))  # invalidates absolute paths


@pytest.fixture
def mapped(predicted_workspace_directory):
    """Provide roofs.gpkg and a model trained on 16 labels. Return the true class by fid."""
    shutil.copytree(predicted_workspace_directory, ".", dirs_exist_ok=True)
    return read_column("truth", key="fid")


@pytest.fixture
def serve():
    with ExitStack() as pages:
        yield lambda **options: pages.enter_context(roofcl.label(browser=False, **options))


class Client:
    """Sends the same API requests as the page."""

    def __init__(self, page):
        self.page = page
        wait_until(lambda: self.get_state()["embedding"]["done"] == self.get_state()["roofs"])

    def post(self, action, **content):
        return requests.post(f"{self.page.address}api/{action}", json=content, timeout=60)

    def call_api(self, action, **content):
        response = self.post(action, **content)
        assert response.ok, response.text
        return response.json()

    def get_state(self):
        return self.call_api("state", ids=[])["state"]

    def get_roofs(self, view_type="review", subject="", size=100):
        """Return the roofs of one page, by fid."""
        response = self.call_api(
            "page", view={"kind": view_type, "of": subject}, size=size, passed=[]
        )
        return {int(roof["fid"]): roof for roof in response["roofs"]}

    def set_checks(self, text, *roofs, expected=None):
        changes = [{"id": roof["id"], "text": text, "expected": expected} for roof in roofs]
        return self.call_api("decide", changes=changes)["undo"]


@pytest.fixture
def connect(serve):
    return lambda **options: Client(serve(**options))


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on the PATH")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(browser):
    """Return a tab opener. A JavaScript error or a request outside its URL fails the test."""
    tabs, errors = [], []

    def open_tab(url, **options):
        tabs.append(tab := Tab(browser, **options))
        tab.page.on("pageerror", lambda error: errors.append(error))
        tab.page.on(
            "request", lambda request: request.url.startswith(url) or errors.append(request.url)
        )
        return tab.open(url)

    yield open_tab
    for tab in tabs:
        tab.page.close()
    assert not errors
