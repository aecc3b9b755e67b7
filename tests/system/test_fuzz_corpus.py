"""Runs the inputs that the fuzzers have kept."""

import tarfile

import pytest

from harness import BUILD, ROOT, execute

pytestmark = pytest.mark.single_threaded
CORPORA = sorted((ROOT / "tests" / "fuzz" / "corpus").iterdir())
CANNOT_RUN = 77
FRUGAL = "allocator_may_return_null=1:max_allocation_size_mb=32:log_path=stdout"


@pytest.mark.parametrize("corpus", CORPORA, ids=lambda path: path.name.split(".")[0])
def test_no_input_does_harm(tmp_path, corpus):
    with tarfile.open(corpus) as archive:
        names = [member.name for member in archive if member.isfile()]
        archive.extractall(tmp_path)
    target = corpus.name.split(".")[0]
    limits = {"ASAN_OPTIONS": FRUGAL} if target == "model" else {}
    done = execute([BUILD / "tests" / "fuzzer", *names], cwd=tmp_path, FUZZ=target, **limits)
    if done.returncode == CANNOT_RUN:
        pytest.skip(done.stderr.strip())
    assert done.returncode == 0 and names[-1] in done.stdout, done.stdout[-3000:]
