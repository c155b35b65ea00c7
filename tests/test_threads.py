from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

from threadpoolctl import threadpool_info, threadpool_limits

from semiproj.blocks import in_parallel
from tests.helpers import fit


def test_fits_from_several_threads_leave_blas_as_it_was(data):
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fit(data, "y ~ x").llr, range(24)))
        assert {library["num_threads"] for library in threadpool_info()} == {2}


def test_the_pool_keeps_to_the_users_limit():
    with threadpool_limits(1):
        workers = set(in_parallel(lambda _: sum(range(10**5)) and get_ident(), range(200)))
    assert len(workers) == 1
