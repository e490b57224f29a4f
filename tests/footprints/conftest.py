import geopandas
import pytest


@pytest.fixture
def frame(town):
    return geopandas.read_file(town.footprints).assign(street="Große Straße €")
