"""The filters of the Star Schema Benchmark's thirteen queries (O'Neil, O'Neil and Chen, 2009)."""

import calendar
import random
from collections.abc import Sequence

PUBLISHED = (
    "d_year = 1993 AND lo_discount BETWEEN 1 AND 3 AND lo_quantity < 25",
    "d_yearmonthnum = 199401 AND lo_discount BETWEEN 4 AND 6 AND lo_quantity BETWEEN 26 AND 35",
    "d_weeknuminyear = 6 AND d_year = 1994 AND lo_discount BETWEEN 5 AND 7"
    " AND lo_quantity BETWEEN 26 AND 35",
    "p_category = 'MFGR#12' AND s_region = 'AMERICA'",
    "p_brand1 BETWEEN 'MFGR#2221' AND 'MFGR#2228' AND s_region = 'ASIA'",
    "p_brand1 = 'MFGR#2239' AND s_region = 'EUROPE'",
    "c_region = 'ASIA' AND s_region = 'ASIA' AND d_year >= 1992 AND d_year <= 1997",
    "c_nation = 'UNITED STATES' AND s_nation = 'UNITED STATES'"
    " AND d_year >= 1992 AND d_year <= 1997",
    "c_city IN ('UNITED KI1', 'UNITED KI5') AND s_city IN ('UNITED KI1', 'UNITED KI5')"
    " AND d_year >= 1992 AND d_year <= 1997",
    "c_city IN ('UNITED KI1', 'UNITED KI5') AND s_city IN ('UNITED KI1', 'UNITED KI5')"
    " AND d_yearmonth = 'Dec1997'",
    "c_region = 'AMERICA' AND s_region = 'AMERICA' AND p_mfgr IN ('MFGR#1', 'MFGR#2')",
    "c_region = 'AMERICA' AND s_region = 'AMERICA' AND d_year IN (1997, 1998)"
    " AND p_mfgr IN ('MFGR#1', 'MFGR#2')",
    "c_region = 'AMERICA' AND s_nation = 'UNITED STATES' AND d_year IN (1997, 1998)"
    " AND p_category = 'MFGR#14'",
)


def with_other_constants(places: Sequence[tuple[str, str]], rounds: int, seed: int) -> list[str]:
    """Each template so many times. `places` are the nations, each with its region."""
    rng = random.Random(seed)

    def draw(template: int) -> str:
        (nation, region), year = rng.choice(places), rng.randint(1992, 1997)
        month, discount, quantity = rng.randint(1, 12), rng.randint(0, 8), rng.randint(1, 41)
        maker, brand = rng.randint(1, 4), rng.choice((11, 21, 31))
        category = f"MFGR#{rng.randint(1, 5)}{rng.randint(1, 5)}"
        cities = tuple(f"{nation:9.9}{digit}" for digit in rng.sample(range(10), 2))
        discounts = f"lo_discount BETWEEN {discount} AND {discount + 2}"
        amounts = f"{discounts} AND lo_quantity BETWEEN {quantity} AND {quantity + 9}"
        years, two_years = "d_year >= 1992 AND d_year <= 1997", f"d_year IN ({year}, {year + 1})"
        regions = f"c_region = '{region}' AND s_region = '{region}'"
        both_cities = f"c_city IN {cities} AND s_city IN {cities}"
        makers = f"p_mfgr IN ('MFGR#{maker}', 'MFGR#{maker + 1}')"
        return (
            f"d_year = {year} AND {discounts} AND lo_quantity < {rng.randint(20, 30)}",
            f"d_yearmonthnum = {year}{month:02} AND {amounts}",
            f"d_weeknuminyear = {rng.randint(1, 52)} AND d_year = {year} AND {amounts}",
            f"p_category = '{category}' AND s_region = '{region}'",
            f"p_brand1 BETWEEN '{category}{brand}' AND '{category}{brand + 7}'"
            f" AND s_region = '{region}'",
            f"p_brand1 = '{category}{rng.randint(1, 40)}' AND s_region = '{region}'",
            f"{regions} AND {years}",
            f"c_nation = '{nation}' AND s_nation = '{nation}' AND {years}",
            f"{both_cities} AND {years}",
            f"{both_cities} AND d_yearmonth = '{calendar.month_abbr[month]}{year}'",
            f"{regions} AND {makers}",
            f"{regions} AND {two_years} AND {makers}",
            f"c_region = '{region}' AND s_nation = '{nation}' AND {two_years}"
            f" AND p_category = '{category}'",
        )[template]

    return [draw(template) for _ in range(rounds) for template in range(len(PUBLISHED))]
