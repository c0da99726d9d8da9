"""The `SourceKind` registry."""

from pkgutil import resolve_name
from typing import Literal

import numpy as np
import pytest
from pydantic import Field

from monitor.core.paths import PROJECT_ROOT
from monitor.ingest.preview import preview_source
from monitor.settings.sources import SOURCE_KINDS, ServerSettings, SourceKind
from monitor.sources.base import PullResult
from monitor.sources.batch import Batch
from tests.support.commands import get_cli_output


@pytest.mark.parametrize("kind", SOURCE_KINDS.values(), ids=SOURCE_KINDS)
def test_entry_references_existing_fields_and_functions(kind):
    fields = kind.settings_model.model_fields
    assert fields["kind"].default == kind.name
    assert {*kind.basic_fields, *kind.path_fields} <= fields.keys()
    assert {name for name, field in fields.items() if field.is_required()} <= set(kind.basic_fields)
    assert all(
        callable(resolve_name(reference)) for reference in (kind.puller, kind.previewer, kind.reader) if reference
    )


@pytest.mark.parametrize("name", SOURCE_KINDS)
def test_kind_is_documented_and_accepted_by_the_cli(name):
    assert f"`{name}`" in (PROJECT_ROOT / "docs/reference/sources.md").read_text(encoding="utf-8")
    assert "timezone" in get_cli_output("sources", "settings", name)


class ConstantSettings(ServerSettings):
    kind: Literal["constant"] = "constant"
    value: float = Field(description="The value of the only reading.")


def read_constant(source, context):
    times = np.array(["2024-03-14T00:00"], "M8[us]")
    yield PullResult([Batch("plant", "pump.flow", times, np.array([source.value]))], cursor={})


def test_new_kind_is_previewed_through_its_reader(monkeypatch):
    kind = SourceKind(
        name="constant",
        title="Constant",
        settings_model=ConstantSettings,
        basic_fields=("url", "value"),
        reader=f"{__name__}:read_constant",
    )
    monkeypatch.setitem(SOURCE_KINDS, kind.name, kind)
    [signal] = preview_source(ConstantSettings(url="constant://", value=2, pattern="{device}.{signal}"), "UTC").signals
    assert (signal.device, signal.signal, signal.sample.tolist()) == ("pump", "flow", [2])
