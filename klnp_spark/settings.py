"""Settings: one typed object, built from the archive's, then a TOML file's, then the caller's."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from klnp_spark.errors import SettingsError, did_you_mean
from klnp_spark.terms import Method


def _auto_is_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() == "auto" else value


def split_names(value: Any) -> Any:
    """Names that may have been given as one text, with commas."""
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    return value


_AUTO = BeforeValidator(_auto_is_none)
Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Features(_Section):
    scale: Literal["auto", "none", "standard"] = "auto"


class Graph(_Section):
    k: int = Field(default=30, ge=1, le=500)
    kernel: Literal["rbf", "linear", "polynomial", "sigmoid"] = "rbf"
    gamma: Annotated[Annotated[float, Field(gt=0)] | None, _AUTO] = None
    degree: int = Field(default=3, ge=1, le=10)
    coef0: float = 1.0
    ridge: float = Field(default=1e-3, ge=0, le=1e6)
    tune: bool = False
    search: Literal["auto", "exact", "approximate"] = "auto"
    recall: float = Field(default=0.98, gt=0, le=1)
    engine: Literal["auto", "numba", "torch"] = "auto"
    copy_radius: float = Field(default=1e-3, ge=0, le=0.5)


class Propagation(_Section):
    alpha: float = Field(default=0.99, gt=0, le=0.9999)
    tolerance: float = Field(default=5e-4, ge=1e-6, le=0.1)
    max_rounds: int = Field(default=1000, ge=1)


class Memory(_Section):
    block_mb: Annotated[Annotated[float, Field(gt=0, le=1024)] | None, _AUTO] = None


class Settings(_Section):
    method: Method = "auto"
    fusion: Literal["validated", "equal"] = "validated"
    views: Names = ()
    concepts: Names = ()
    descriptions: dict[str, str] = {}  # by concept, to rank by in place of its name
    features: Features = Features()
    graph: Graph = Graph()
    propagation: Propagation = Propagation()
    memory: Memory = Memory()

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted name, as JSON values."""
        return dict(flatten(self.model_dump(mode="json")))

    def updated(self, changes: Mapping[str, Any]) -> Settings:
        """A copy with some settings changed, given by dotted name or as nested tables."""
        values = self.flat()
        for name, value in flatten(changes):
            if name not in values and not name.startswith("descriptions."):
                meant = next((known for known in values if known.endswith(f".{name}")), name)
                hint = did_you_mean(meant, values) or f" The settings are {', '.join(values)}."
                raise SettingsError(f"There is no setting {name!r}.{hint}")
            values[name] = value
        nested: dict[str, Any] = {}
        for name, value in values.items():
            section, _, key = name.partition(".")  # a concept's name may have dots
            if not key:
                nested[name] = value
            elif section != "descriptions" or value != "":
                nested.setdefault(section, {})[key] = value
        try:
            return Settings(**nested)
        except ValidationError as error:
            fault = error.errors()[0]
            name = ".".join(map(str, fault["loc"][:2]))
            raise SettingsError(
                f"The setting {name} cannot be {fault['input']!r}. {fault['msg']}."
            ) from None


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file's values by dotted name. Those under `spark` are Spark properties."""
    try:
        return dict(flatten(tomllib.loads(path.read_text("utf-8-sig"))))
    except OSError as error:
        raise SettingsError(f"{path}: the settings cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise SettingsError(f"{path}: the settings cannot be read as TOML: {error}") from None
