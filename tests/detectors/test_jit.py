from numba.core import caching

from monitor.detectors.jit import jit_compile


def add_one(value):
    return value + 1


def test_kernel_is_cached_only_if_a_directory_is_writable(monkeypatch):
    def deny_access(locator):
        raise PermissionError

    assert jit_compile(add_one).stats.cache_path
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", deny_access)
    kernel = jit_compile(add_one)
    assert (kernel(1), kernel.stats.cache_path) == (2, None)
