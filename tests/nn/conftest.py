import pytest

torch = pytest.importorskip("torch")


@pytest.fixture
def build_randomized():
    """Return a function that builds a module with random weights, so no layer is the identity."""

    def build_module(factory, std=0.1):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            module = factory()
            for parameter in module.parameters():
                if parameter.requires_grad:
                    torch.nn.init.normal_(parameter, std=std)
        return module

    return build_module


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)
