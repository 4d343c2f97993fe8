"""What a package can add to the compiler. `docs/tutorial.md` builds one."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.universe import Universe

from npu.dialects.errors import NpuError, suggest
from npu.dialects.universes import offered, universes

if TYPE_CHECKING:
    from npu.dialects.nn import Operator
    from npu.passes.forms.form import Form


@dataclass(frozen=True)
class Place:
    """Puts a pass into a named pipeline, just before or after the first run of another."""

    step: ModulePass
    pipeline: str
    _: KW_ONLY
    before: str | None = None
    after: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.step, ModulePass) or (self.before is None) == (self.after is None):
            raise NpuError("a Place takes an instance of a pass, a pipeline's name, and one of before= and after=")

    @property
    def neighbour(self) -> str:
        return self.before or self.after or ""


class Plugin(Universe):
    """The value of a package's `xdsl.universe` entry point. `xdsl-opt` sees its ops, dialects and passes too.

    Args:
        ops: Operators, which become ops of `nn`.
        dialects: xDSL dialects of the package's own.
        passes: Classes of passes. Those of `forms` and `places` need not be listed again.
        forms: What `tune` tries after its own forms. Instances of one class are rivals for the same sites.
        converters: For ONNX operators, as in "com.example.Op". One for an operator that we have replaces ours.
        places: Where passes run in the named pipelines, and so in `npu compile`.
    """

    def __init__(
        self,
        *,
        ops: Sequence[type["Operator"]] = (),
        dialects: Sequence[Dialect] = (),
        passes: Sequence[type[ModulePass]] = (),
        forms: Sequence["Form"] = (),
        converters: Mapping[str, Callable[..., Any]] | None = None,
        places: Sequence[Place] = (),
    ) -> None:
        if not all(isinstance(form, ModulePass) for form in forms):
            raise NpuError("forms= takes instances, as in forms=[MyForm()]")
        classes = [*passes, *map(type, forms), *(type(place.step) for place in places)]
        super().__init__(all_dialects=_loaders(dialects), all_passes=_loaders(classes))
        self.forms, self.converters, self.places = forms, converters or {}, places
        for operator in ops:
            _register(operator)


def _loaders(items: Sequence[Any]) -> dict[str, Callable[[], Any]]:
    return {item.name: lambda item=item: item for item in items}  # type: ignore[misc]


def _register(operator: type["Operator"]) -> None:
    from npu.dialects import nn

    if operator.name == "constant" or nn.OPERATORS.get(operator.name, operator) is not operator:
        raise NpuError(f"there is an op 'nn.{operator.name}' already; give {operator.__name__} another name")
    nn.register(operator)


def _plugins() -> dict[str, Plugin]:
    return {name: universe for name, universe in universes().items() if isinstance(universe, Plugin)}


def added_converters() -> dict[str, Callable[..., Any]]:
    return offered("converter", lambda universe: universe.converters if isinstance(universe, Plugin) else {})


def added_forms() -> Iterator[tuple["Form", ...]]:
    """Each set of rivals."""
    for plugin in _plugins().values():
        for cls in dict.fromkeys(map(type, plugin.forms)):
            yield tuple(form for form in plugin.forms if type(form) is cls)


def with_places(pipeline: Any, known: Collection[str]) -> list[ModulePass]:
    """The passes of a named pipeline. One whose neighbour the pipeline's options leave out is left out too."""
    passes: list[ModulePass] = pipeline.passes()
    for name, plugin in _plugins().items():
        for place in plugin.places:
            cause = f"the plug-in '{name}' cannot place {place.step.name}"
            if place.pipeline not in known:
                raise NpuError(f"{cause}: there is no pipeline '{place.pipeline}'; {suggest(place.pipeline, known)}")
            if place.pipeline != pipeline.name:
                continue
            if place.neighbour in (names := [step.name for step in passes]):
                passes.insert(names.index(place.neighbour) + bool(place.after), place.step)
            elif place.neighbour not in (step.name for step in type(pipeline)().passes()):
                hint = suggest(place.neighbour, set(names))
                raise NpuError(f"{cause}: {place.pipeline} does not run '{place.neighbour}'; {hint}")
    return passes
