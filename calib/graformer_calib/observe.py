"""Watching and replacing a folded model's weight products as it runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from graformer_deploy.model.folded import FoldedGraFormer

Hook = Callable[[str, Tensor], Tensor | None]


@contextmanager
def before_products(model: FoldedGraFormer, hook: Hook) -> Iterator[None]:
    """Call `hook(name, input)` before each product. What it returns, if anything, becomes the input."""

    def call(name: str, _: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        return hook(name, inputs[0])

    with ExitStack() as stack:
        for name, product in model.products().items():
            stack.enter_context(product.register_forward_pre_hook(partial(call, name)))
        yield
