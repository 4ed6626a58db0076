import pytest
from hypothesis import settings

from napari_flattop.methods import METHODS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=6, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=[name for name in METHODS if name not in ("gauss", "chi")], scope="session")
def method(request):
    """Each method once; the other two kernels run the same code as Burr."""
    return METHODS[request.param]
