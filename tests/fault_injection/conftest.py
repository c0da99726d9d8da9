import sys

import pytest

from tests.fault_injection.environment import create_environment


@pytest.fixture
def environment(request):
    """The `FaultEnvironment` for one of the variants that `with_variants` lists."""
    if sys.platform == "win32":
        pytest.skip("the scenarios fork, freeze and signal processes")
    size, database_kind = request.param.split("-")
    postgres_url = request.getfixturevalue("postgres") if database_kind == "postgres" else None
    with create_environment(postgres_url, is_small=size == "small") as environment:
        yield environment
        environment.print_process_outputs()  # pytest shows them if the test has failed
