"""Units of length and time, by their OME-Zarr names."""

from typing import NamedTuple


class Unit(NamedTuple):
    size: float  # in metres or seconds
    symbol: str  # as OME-XML writes it
    other_spellings: tuple[str, ...] = ()


UNITS = {
    "picometer": Unit(1e-12, "pm"),
    "angstrom": Unit(1e-10, "Å", ("a",)),
    "nanometer": Unit(1e-9, "nm"),
    "micrometer": Unit(1e-6, "µm", ("um", "micron")),
    "millimeter": Unit(1e-3, "mm"),
    "centimeter": Unit(1e-2, "cm"),
    "inch": Unit(0.0254, "in", ("inches",)),
    "meter": Unit(1.0, "m"),
    "nanosecond": Unit(1e-9, "ns"),
    "microsecond": Unit(1e-6, "µs", ("us", "usec")),
    "millisecond": Unit(1e-3, "ms", ("msec",)),
    "second": Unit(1.0, "s", ("sec",)),
    "minute": Unit(60.0, "min"),
    "hour": Unit(3600.0, "h", ("hr",)),
    "day": Unit(86400.0, "d"),
}
_NAMES = {
    spelling.casefold(): name
    for name, unit in UNITS.items()
    for word in (name, name.replace("meter", "metre"), *unit.other_spellings)
    for spelling in (word + "s", word, unit.symbol)
}


def unit_named(spelling: object) -> str | None:
    """The name of the unit; None for pixels, or anything else that is no physical size."""
    return _NAMES.get(str(spelling).strip().casefold())


def ratio(unit: str | None, to: str | None) -> float:
    """The factor that converts values; 1 if either unit is unknown."""
    return float(f"{UNITS[unit].size / UNITS[to].size:.12g}") if unit and to else 1.0
