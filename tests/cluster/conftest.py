"""One cluster for all tests: this process on the head, and a shard on each of the hosts a and b."""

import pytest

from benchmarks.support.cluster import Cluster
from benchmarks.support.network import Network

pytest.register_assert_rewrite("cluster_kit")

from cluster_kit import assert_closed_off, until  # noqa: E402


@pytest.fixture(scope="session")
def network():
    network = Network("a", "b")
    assert_closed_off(network)  # before Ray starts
    yield network
    assert_closed_off(network)


@pytest.fixture(scope="session")
def shared_cluster(network):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ray._private.auto_init_hook.enable_auto_connect", False)
        cluster = Cluster(network)
        yield cluster
        cluster.close()


@pytest.fixture(scope="class")
def cluster(shared_cluster):
    """The cluster, with new nodes in place of those that earlier tests have lost."""
    cluster, hosts = shared_cluster, set(shared_cluster.network.hosts)
    until(lambda: cluster.alive() <= cluster.running())
    for host in cluster.running() - cluster.alive():
        cluster.kill(host)
    cluster.start(*hosts - cluster.running())
    until(lambda: cluster.alive() == hosts)
    yield cluster
    cluster.network.heal()
