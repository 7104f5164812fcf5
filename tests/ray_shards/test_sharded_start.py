"""The first use without Ray. support/watched_ray.py checks the first use without a cluster."""

from support.safety_kit import run_python


def test_a_missing_ray_says_what_to_install():
    result = run_python("sys.modules['ray'] = None; import goreplay.integrations.ray")
    assert "run `pip install ray`" in result.stderr
