"""What is particular to the Numba kernel: tiles, threads, memory and its cache."""

import ctypes
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gcecore
from gcecore.losses import numpy_binding
from gcecore_kernels.arrays import Result

from .drivers import DRIVERS
from .oracle import assert_close, batch, expected, with_confusions

run = DRIVERS["numpy-numba"]


@pytest.fixture
def threads():
    before = gcecore.get_num_threads()
    yield gcecore.set_num_threads
    gcecore.set_num_threads(before)


@settings(max_examples=150)
@given(st.integers(1, 700), st.integers(2, 70), st.sampled_from([1, 3, 20, 300]), st.booleans(), st.booleans())
def test_every_edge_of_a_tile(items, classes, most, padded, double):
    case = batch(items, classes, most, padded=padded, scale=1, dtype=np.float64 if double else np.float32)
    assert_close(run(**case, reduction="none"), expected(**case, reduction="none"), 1e-12 if double else 2e-5)


@settings(max_examples=150)
@given(
    st.integers(20, 700), st.integers(2, 70) | st.just(2), st.sampled_from([1, 3, 20, 100]),
    st.sampled_from([1, 7, 300, 20_000]), st.booleans(), st.booleans(),
)  # fmt: skip
def test_every_edge_of_the_crowds_tiles(items, classes, most, annotators, shared, double):
    case = batch(items, classes, most, scale=1, dtype=np.float64 if double else np.float32) | {"reduction": "none"}
    case = with_confusions(case, annotators, shared=shared)
    results, answers, tolerance = run(**case), expected(**case), 1e-12 if double else 1e-5
    assert_close(results[:3], answers[:3], tolerance)
    # A table of two numbers can cancel to nothing by chance, so it is held to the usual size of such a sum.
    assert_close(results[3:], answers[3:], tolerance, least=np.sqrt(case["labels"].size) / 10 * (classes == 2))


@pytest.mark.parametrize(("classes", "annotators"), [(2, 3), (2, 200_000), (3, 3), (40, 3_000)])
def test_long_sums_keep_their_digits(classes, annotators):
    case = with_confusions(batch(400_000 // classes, classes), annotators)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("classes", [3, 40])
def test_a_confident_model_keeps_relative_accuracy(classes):
    """Here p[y] - 1 is below float32's resolution, so the plain formula gives noise."""
    z = np.random.default_rng(0).normal(size=(50, classes)).astype(np.float32)
    z[:, 1] += 18
    case = {"z": z, "a": None, "labels": np.ones((50, 3), int), "reduction": "none"}
    for result, answer in zip(run(**case)[:2], expected(**case), strict=False):
        np.testing.assert_allclose(result, answer, rtol=1e-5)


@pytest.mark.parametrize("classes", [3, 40])
def test_tied_logits(classes):
    case = batch(200, classes)
    case["z"] = case["z"].round().clip(-2, 1)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("driver", ["numpy-numba", "jax-numba"])
@pytest.mark.parametrize(("classes", "annotators"), [(5, 0), (50, 0), (2, 90_000), (5, 30), (50, 2_000)])
def test_bits_do_not_depend_on_the_thread_count(threads, driver, classes, annotators):
    case = batch(30_000, classes, scale=30)  # large logits give subnormal gradients, which XLA flushes
    case = with_confusions(case, annotators) if annotators else case
    results = []
    for count in (1, 2, 7):
        threads(count)
        results.append([x.tobytes() for x in DRIVERS[driver](**case)])
    assert results[0] == results[1] == results[2]
    assert_close(DRIVERS[driver](**case), expected(**case))


def test_several_python_threads_at_once():
    cases = [batch(20_000, 4, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: run(**case), cases * 10))
    np.testing.assert_equal(results, [run(**case) for case in cases] * 10)


def test_a_forked_child(python):
    python("""
import os, numpy as np, gcecore
loss = lambda: gcecore.tgce_value(np.ones((99_999, 3), "f4"), None, np.ones((99_999, 2), int))
before = loss()
if not (child := os.fork()):
    alone = loss()
    gcecore.set_num_threads(2)
    os._exit(int(not alone == loss() == before))
assert os.waitpid(child, 0)[1] == 0 and loss() == before
""")


def fenced(array, at_end):
    """A copy that touches a page which cannot be read or written, so that a stray access crashes."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@settings(max_examples=150)
@given(
    st.integers(1, 300), st.integers(2, 35) | st.just(2), st.booleans(), st.sampled_from(["f2", "f4"]),
    st.sampled_from(["i4", "i8"]), st.sampled_from([0, 3, 5_000]),
)  # fmt: skip
def test_nothing_outside_the_arrays_is_touched(items, classes, at_end, real, integer, annotators):
    def with_fences(kernel, integers, buffers):
        made = [np.ones(x.shape, x.dtype) if isinstance(x, Result) else x for x in buffers]
        made = [None if x is None else fenced(x, at_end) for x in made]
        assert kernel(integers, *made) == 0
        np.testing.assert_equal(
            *zip(*(x for x in zip(made, buffers, strict=True) if type(x[1]) is np.ndarray), strict=True)
        )
        return made

    z, a, labels, offsets = batch(items, classes, dtype=real).values()
    case = {"z": z, "a": a[:-3], "labels": labels[:-3].astype(integer), "offsets": offsets.astype(integer)}
    case |= {"weights": np.ones_like(case["a"]), "threshold": 0.2, "reduction": "none"}
    case = with_confusions(case, annotators) if annotators else case
    with mock.patch.object(numpy_binding, "_run", with_fences):
        assert_close(run(**case), expected(**case), 2e-3)


def test_more_than_two_billion_logits():
    """Untouched zero pages take no memory, so the forward pass can read 4 GB of them."""
    items, classes = 2**16 + 2, 2**15
    z = np.frombuffer(mmap.mmap(-1, 2 * items * classes, mmap.MAP_PRIVATE), np.float16).reshape(items, classes)
    z[-1, -1] = 10
    losses = gcecore.tgce_value(z, None, np.full((items, 1), classes - 1), q=0, reduction="none")
    np.testing.assert_allclose(losses[-2:], [np.log(classes), np.log1p((classes - 1) / np.e**10)], rtol=1e-5)


def test_working_memory_does_not_grow_with_the_batch(python):
    grown = python("""
import resource, numpy as np, gcecore
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
z, a, labels = np.ones((2_000_000, 10), "f2"), np.ones((2_000_000, 5), "f2"), np.ones((2_000_000, 5), int)
gcecore.tgce_value(z[:9], a[:9], labels[:9])
before = peak()
gcecore.tgce_value(z, a, labels)
print(peak() - before)
""")
    assert int(grown) < 2_000  # KB, beside 140 MB of inputs


def test_a_second_process_loads_the_cached_kernel_and_no_framework(python):
    program = """
import sys, gcecore
assert "numba" not in sys.modules
import numpy as np
gcecore.tgce_value(np.ones((99_999, 3), "f4"), None, np.ones((99_999, 2), int))
from gcecore_kernels.ops.tgce.cpu import launch
print(launch.args[0]["tgce", "float32"].compiled.cache_hits, "jax" in sys.modules, "torch" in sys.modules)
"""
    python(program)
    assert python(program).split() == ["1", "False", "False"]


@pytest.mark.skipif(not hasattr(os, "uname") or os.uname().machine != "x86_64", reason="names an x86 CPU")
def test_narrow_vectors_and_no_folder_for_the_cache(python):
    program = """
from gcecore_kernels.cpu.runtime import simd, threads
from tests.losses.oracle import assert_close, batch, expected, with_confusions
from tests.losses.drivers import DRIVERS
assert simd.LANES == 8 and threads._spread_main._cache.cache_path is None
for classes in (2, 3, 5, 8, 9, 20, 40):
    case = batch(300, classes, most=30, dtype="f2" if classes == 3 else "f4")
    assert_close(DRIVERS["numpy-numba"](**case), expected(**case), 1e-3 if classes == 3 else 1e-5)
    case = with_confusions(batch(300, classes), 50, shared=classes != 9)
    assert_close(DRIVERS["numpy-numba"](**case), expected(**case))
"""
    no_folder = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": "/dev/null/cache"}
    python(program, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma,+f16c", **no_folder)


def test_a_named_backend_runs_or_raises():
    for backend, message in (("triton", "does not take NumPy arrays"), ("fast", "backend must be one of")):
        with pytest.raises(ValueError, match=message):
            gcecore.tgce_value(np.ones((1, 2), "f4"), None, [[0]], backend=backend)


@pytest.mark.parametrize("classes", [2, 5, 12, 40])
def test_votes_among_long_runs_of_empty_items(classes):
    counts = np.random.default_rng(0).choice([0, 1, 3, 1_500], 1_000, p=[0.95, 0.03, 0.018, 0.002])
    votes = batch(1, classes, int(counts.sum()), padded=True)
    case = batch(1_000, classes) | {"a": votes["a"][0], "labels": votes["labels"][0]}
    case = with_confusions(case | {"offsets": np.append(0, counts.cumsum())}, 30)
    assert_close(run(**case), expected(**case))
