"""The directory of app.py, pages/, db/ and sample_data/: inside an installed package, or the root of a checkout."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_BUNDLED_DIRECTORY = _PACKAGE_DIRECTORY / "bundled"
PROJECT_ROOT = _BUNDLED_DIRECTORY if (_BUNDLED_DIRECTORY / "app.py").exists() else _PACKAGE_DIRECTORY.parent
