"""The installed wheel. Most tests import it from there, and the others start its Python."""

import importlib
import os
import sys
from pathlib import Path

import pytest

from harness import Warehouse


@pytest.fixture(scope="package")
def icefold(environment, tmp_path_factory):
    """The package, in place of the other tests' command, cut off from the user's catalogs."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PYICEBERG_", "ICEFOLD_"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setattr(sys, "path", [str(environment.packages), *sys.path])
        package = importlib.import_module("icefold")
        assert Path(package.__file__).is_relative_to(environment.packages)
        yield package


@pytest.fixture(scope="package")
def warehouse(tmp_path_factory):
    return Warehouse(tmp_path_factory.mktemp("warehouse"))


@pytest.fixture
def db(icefold, warehouse):
    with icefold.connect(warehouse.path, progress=False) as connection:
        yield connection
