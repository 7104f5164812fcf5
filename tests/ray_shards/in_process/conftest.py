import pytest


@pytest.fixture(scope="package", autouse=True)
def puppets():
    from support import sharded_kit as kit  # late, since it skips without Ray

    with kit.puppets():
        yield
