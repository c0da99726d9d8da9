import pytest

from tests.released.release import WEBHOOK_VARIABLE, list_releases


@pytest.fixture(autouse=True)
def unset_webhook_variable(monkeypatch):
    """The recorded alert target takes its URL from this variable, so without it no alert is sent."""
    monkeypatch.delenv(WEBHOOK_VARIABLE, raising=False)


@pytest.fixture(params=list_releases(), ids=str)
def release(request):
    return request.param


@pytest.fixture
def location(release, new_location):
    """The location of the release's database, not yet migrated."""
    location = new_location()
    release.install_database(location)
    return location


@pytest.fixture(params=["database", "backup"])
def upgraded_location(request, release, new_location):
    """The location of the release's data, after each of the two ways to upgrade."""
    location = new_location()
    if request.param == "database":
        release.install_database(location)
    else:
        release.restore_backup(location)
    return location
