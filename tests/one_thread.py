"""A fixture for modules that run thousands of tiny eager ops. Import it to use it."""

import pytest
import torch
from torch._inductor import config


@pytest.fixture(autouse=True)
def eager_on_one_thread():
    """Run eager ops on one thread, and generated C++ on as many as usual.

    OpenMP's threads spin while they wait for each other. When another test worker has the
    cores, that turns a matmul of microseconds into one of milliseconds.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with config.patch({"cpp.threads": threads}):
        yield
    torch.set_num_threads(threads)
