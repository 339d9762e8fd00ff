"""The units that table cells and log lines write after numbers."""

import re
from functools import lru_cache


def _add_prefixes(unit: str, prefixes: str, scale: float = 1.0) -> dict[str, float]:
    factors = dict(zip("nuμmckKMGTP", [-9, -6, -6, -3, -2, 3, 3, 6, 9, 12, 15], strict=True))
    return {unit: scale} | {prefix + unit: scale * 10.0 ** factors[prefix] for prefix in prefixes}


SECONDS = {
    **dict.fromkeys(["d", "day", "days"], 86_400.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3_600.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **{"ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9},
}
BYTES = _add_prefixes("B", "kKMGTP") | {
    f"{prefix}iB": 1024.0**power for power, prefix in enumerate("KMGTP", 1)
}
_DIMENSIONS = [
    SECONDS,
    BYTES | {unit[:-1]: BYTES[unit] for unit in BYTES if "i" in unit} | {"bytes": 1.0},
    {f"{unit}/s": factor for unit, factor in BYTES.items()},
    _add_prefixes("b/s", "kKMGT") | _add_prefixes("bps", "kKMGT") | _add_prefixes("bit/s", "kMG"),
    _add_prefixes("m", "nuμmck"),
    _add_prefixes("g", "nuμmk") | {"t": 1e6},
    _add_prefixes("l", "uμmc") | _add_prefixes("L", "uμmc"),
    *(_add_prefixes(unit, "nuμmkMGT") for unit in ("W", "Wh", "V", "A", "Hz", "J", "Pa", "Ω")),
    _add_prefixes("", "kKMGT"),
]
"""For each physical dimension, the factor of each unit. The last holds counts, such as 1.2K."""
LOG_UNIT_FACTORS = {"": 1.0, "k": 1e3} | SECONDS | {unit.lower(): BYTES[unit] for unit in BYTES}
"""The factors that convert to seconds or bytes, by lowercase unit."""
_OTHER_UNIT = re.compile(
    r"""[(\[<].*[)\]>] | \W+ | \S{0,6} (?: [°%²³^] | (?<!\d)/ | -[123] ) \S{0,8} | \d+[a-z] | [CFKN]
    | \w+ [ _] per [ _] .+
    | (?i: deg(?:rees?)? (?: \W? [CFKNET] | [ _] \w+ )?
        | (?:milli|centi|kilo)? (?:volt|meter|metre|gram|watt|amp)s?
        | percent | pp[mbt] | ps[iu] | rpm | [md]?bar | hpa | dbm? | mph | knots | lbs? | ft | lux
        | usd | eur | gbp | utc | units? | [ymdhs]{2,4} (?: [-/.:\ T] [ymdhs]{2,4} )+
        | string | float\d* | double | int\d* | integer | long | bool(?:ean)? )""",
    re.VERBOSE,
)


def is_unit(text: str) -> bool:
    """Return whether a cell below a column name looks like its unit, format or data type."""
    return any(text in factors for factors in _DIMENSIONS[:-1]) or bool(_OTHER_UNIT.fullmatch(text))


@lru_cache(1 << 10)
def get_conversion_factor(unit: str, target: str) -> float | None:
    """Return the factor that converts a value in `unit` to `target`, or None if there is none.

    Letter case matters only where it distinguishes two known units.

    >>> [get_conversion_factor(*pair) for pair in [("GiB", "mib"), ("KG", "kg"), ("kg", "s")]]
    [1024.0, 1.0, None]
    """
    for factors in _DIMENSIONS:
        if unit in factors and target in factors:
            return factors[unit] / factors[target]
    if unit.casefold() == target.casefold():
        return 1.0
    for factors in _DIMENSIONS[:-1]:
        sources, targets = (
            {factors[name]}
            if name in factors
            else {factors[known] for known in factors if known.casefold() == name.casefold()}
            for name in (unit, target)
        )
        if len(sources) == len(targets) == 1:
            return sources.pop() / targets.pop()
    return None
