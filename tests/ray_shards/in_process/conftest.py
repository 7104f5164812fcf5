import pytest


@pytest.fixture(scope="package", autouse=True)
def cluster():
    from support import sharded_kit as kit  # late, since it skips without Ray

    with kit.running(workers=0), kit.puppets():
        yield
