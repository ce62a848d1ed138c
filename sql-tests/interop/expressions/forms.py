"""The forms that expressions are made of, by the type that each gives.

`{int}` stands for any expression of that type, and `{a|b}` for one of those words. A form is in
SHARED if Spark, Icefold's own dialect and DuckDB all give it one meaning, in CLOCK if DuckDB
differs only in an hour that is skipped or comes twice, and in BOTH if it runs in both dialects.
"""

Forms = dict[str, str]

_COMPARE = "{=|<>|<|<=|>|>=|IS DISTINCT FROM|IS NOT DISTINCT FROM}"
_IN = "{IN|NOT IN}"
_BETWEEN = "{BETWEEN|NOT BETWEEN}"


def _comparisons(*pairs: str) -> str:
    return "\n".join(
        f"""{{{a}}} {_COMPARE} {{{b}}}
        {{{b}}} {_COMPARE} {{{a}}}
        {{{a}}} {_IN} ({{{b}}}, {{{b}}}{{|, NULL|, NULL, NULL}})
        {{{a}}} {_BETWEEN} {{{b}}} AND {{{b}}}"""
        for a, b in map(str.split, pairs)
    )


def _choices(kind: str, other: str) -> str:
    return f"""CASE WHEN {{bool}} THEN {{{kind}}} ELSE {{{other}}} END
        CASE WHEN {{bool}} THEN {{{kind}}} END
        coalesce({{{other}}}, {{{kind}}})
        nullif({{{kind}}}, {{{other}}})
        {{greatest|least}}({{{kind}}}, {{{other}}})
        """


COLUMNS: Forms = {
    "bool": "b",
    "int": "i\ni\nl",
    "dec": "m\nm\nw",
    "dbl": "x\nx\nCAST(f AS DOUBLE)",
    "text": "s",
    "date": "d",
    "time": "ts",
    "array": "a",
}

CONSTANTS: Forms = {
    "bool": "{TRUE|FALSE|CAST(NULL AS BOOLEAN)}",
    "int": "{1|2|3|5|12|100|(-1)|(-7)}\n{0|1|2|7|31|1999|2147483647|9007199254740993}",
    "dec": "{4.07|2.55|1.1|1.005|0.5|(-0.50)|2.5|19.99|0.0|1.00|100000000000000000001}",
    "dbl": "{0e0|(-0e0)|1e-1|4.07e0|25e-1|(-1e0)|CAST('NaN' AS DOUBLE)}",
    "text": "{''|'a'|'ab'|'b'|' '|','|'A'|'é'|'aa'|'abc_%'}",
    "date": "DATE '{2024-01-01|2024-02-29|2024-03-10|2018-11-04|1970-01-01|0001-01-02|9999-12-31}'",
    "time": """TIMESTAMP '{2024-01-01 05:00:00|2024-01-01 00:00:00|2024-02-29 12:00:00.5}'
        TIMESTAMP '{9999-12-31 00:00:00|0001-01-02 00:00:00|2024-12-30 00:00:00}'""",
    "array": "array(1, 2, NULL)\narray({int}, {int})",
}

SHARED: Forms = {
    "bool": _comparisons("int int", "int dec", "dec dec", "dbl dbl", "dbl dec", "text text")
    + "\n"
    + _comparisons("date date", "bool bool")
    + f"""
        {{bool}} AND {{bool}}
        {{bool}} AND {{bool}}
        {{bool}} OR {{bool}}
        {{bool}} OR {{bool}}
        NOT {{bool}}
        {{bool}} IS {{|NOT }}{{TRUE|FALSE|NULL}}
        {{int}} IS {{|NOT }}NULL
        (i {_IN} (1, 2) {{AND|OR}} i {_IN} (3, {{1|5|NULL}}))
        i {{>|>=|=}} {{1|2|3}} AND {{1|2|3}} {{<|<=|>|=}} i
        (i = 1 AND {{bool}}) OR (i = 1 AND {{bool}})
        {{x|f}} {_COMPARE} {{0|0.0|2.5|-0.5}}
        {{x|f}} {_IN} (0, 2.5, -0.5, {{-1|NULL}})
        i + 1 {_IN} ({", ".join(map(str, range(-6, 30)))})
        {{text}} {{LIKE|NOT LIKE}} '{{a%|%b|_|%|a_|%a%c}}'
        d {_COMPARE} '{{2024-01-01|2024-02-29}}'""",
    "int": _choices("int", "int")
    + """{int} {+|-|*} {int}
        {int} % {3|7|-2}
        -{int}
        abs({int})
        CAST({int} AS {INT|BIGINT})
        length({text})
        {year|month|day}({date})
        CASE {int} WHEN {int} THEN {int} WHEN {int} THEN 1 END""",
    "dec": _choices("dec", "int")
    + _choices("dec", "dec")
    + """{dec} {+|-} {dec}
        {dec} {+|-|*} {int}
        m * {1.1|0.5|m}
        -{dec}
        abs({dec})
        CAST({dec} AS DECIMAL({12, 1|20, 0|30, 4}))
        CAST({int} AS DECIMAL(25, 2))""",
    "dbl": _choices("dbl", "dbl")
    + """{dbl} {+|-|*} {dbl}
        {dbl} {+|*} m
        -{dbl}
        abs({dbl})
        CAST({int} AS DOUBLE)
        CAST(m AS DOUBLE)""",
    "text": _choices("text", "text")
    + """{text} || {text}
        {upper|lower|trim|reverse}({text})
        substr({text}, {1|2|3}{|, 0|, 2})
        replace({text}, '{a|ab|,}', {text})
        repeat({text}, {0|2})
        CAST({int} AS STRING)""",
    "date": _choices("date", "date")
    + "CAST({date} {+|-} INTERVAL '{1|90}' {DAY|MONTH|YEAR} AS DATE)",
}

CLOCK: Forms = {
    "bool": _comparisons("time time", "time date")
    + f"""
        ts {_COMPARE} '{{2024-01-01|2024-01-01 05:00:00|2024-01-01 05:00:00+00:00}}'""",
    "int": "{year|month|day|hour}({time})",
    "date": "CAST({time} AS DATE)",
    "time": """z
        {time} {+|-} INTERVAL '{1|90}' {DAY|MONTH|MINUTE}
        date_trunc('{year|quarter|month|week|day|hour}', {time})
        CAST({date} AS TIMESTAMP)
        coalesce({time}, {time})
        CASE WHEN {bool} THEN {time} ELSE {date} END""",
}

BOTH: Forms = {
    "bool": f"""CAST({{dec}} AS {{INT|BIGINT}}) {_COMPARE} {{int}}
        CAST(m AS {{INT|DECIMAL(9, 1)}}) {_COMPARE} {{2|4|2.6|4.1}}
        CAST(l AS {{INT|FLOAT|DOUBLE}}) {_COMPARE} {{int}}
        f {_COMPARE} {{dec}}
        n {_COMPARE} {{1|12|4.07}}
        {{int}} {_COMPARE} '{{1|12}}'
        t {_COMPARE} {{date}}
        (i, s) {_IN} ((1, 'a'), (1, 'ab'), (CAST(NULL AS INT), 'ab'))
        {{int}} <> 0 AND 100 / {{i|l}} > 3
        {{dbl}} <=> {{dbl}}""",
    "int": "CAST({dec} AS {INT|BIGINT})\nTRY_CAST({dbl} AS {INT|BIGINT})\nTRY_CAST(n AS INT)",
    "dec": "{dec} {*|/|%} {dec}\nround({dec}, {0|1|2})\nTRY_CAST({n|x|f} AS DECIMAL(12, 2))",
    "dbl": "{dbl} / {dbl}\nCAST({dec} AS DOUBLE)\nTRY_CAST(n AS DOUBLE)",
    "text": "CAST({dec} AS STRING)\nCAST({date} AS STRING)\nCAST({time} AS STRING)",
    "date": "{date_add|date_sub}({date}, {1|30|-365})\nTRY_CAST(t AS DATE)",
    "time": """TIMESTAMP '{2024-01-01 01:00:00+00:00|2024-03-10 02:30:00|2024-11-03 01:30:00}'
        {TRY_CAST|CAST}(t AS {TIMESTAMP|TIMESTAMP_NTZ})
        CAST({time} AS {TIMESTAMP|TIMESTAMP_NTZ|TIMESTAMP_LTZ})
        {time} {+|-} INTERVAL '{1|24|25}' HOUR
        {date} {+|-} INTERVAL '1' HOUR""",
}

_PATTERN = r"""'{^\\S+@\\S+|a*|[a-c]+|\\s|(a)(b)?|\\w+$|^.$|[^a ]|(?i)A|\\\\d|b{1,2}|,|\\W|\\bb}'"""
_GROUPS = r"""'{(a)(b)?|(\\w+)@(\\w+)|(a*)(.)}'"""
_DATE_PATTERN = (
    "'{yyyy-MM-dd|yyyyMMdd|yyyy-MM-dd HH:mm:ss|dd/MM/yy h:m a|E, MMM d y|HH:mm:ss.SSS XXX|D Q}'"
)
_UNIT = "{YEAR|QUARTER|MONTH|WEEK|DAY|HOUR|MINUTE|SECOND}"

# Spark reads memory outside an array for the index -2147483648, so no form has that.
SPARK: Forms = {
    "bool": f"""{{text}} {{RLIKE|NOT RLIKE|REGEXP}} {_PATTERN}
        {{regexp_like|rlike|regexp}}({{text}}, {_PATTERN})
        {{text}} ILIKE '{{a%|%B|zoë%}}'
        {{text}} LIKE '{{abc\\_\\%|b\\\\\\\\d}}'
        {{text}} = {{"a"|'it\\'s'|'b\\\\d'|r'b\\d'|'\\u0061'|'a' 'b'}}
        {{startswith|endswith|contains}}({{text}}, {{text}})
        {{isnull|isnotnull|isnan}}({{dbl}})
        array_contains({{array}}, {{int}})
        {{array}} {{=|<|<=>}} {{array}}
        {{CAST|TRY_CAST}}({{n|i|m|x}} AS BOOLEAN)
        !{{bool}}
        if({{bool}}, {{bool}}, {{bool}})
        {{date}} - {{date}} > INTERVAL {{1 DAY|36 HOURS|-2 WEEKS}}
        {{time}} - {{time}} {{>|=}} INTERVAL {{1 DAY|0 SECONDS|1 DAY 2 HOURS}}""",
    "int": f"""{{int}} {{DIV|%|&|^}} {{int}}
        {{int}} << {{1|33|-1}}
        {{shiftleft|shiftright}}({{int}}, {{int}})
        ~{{int}}
        {{1Y|127Y|3S|5L}} {{+|*|-}} {{int}}
        {{dec}} DIV {{dec}}
        n {{+|*}} {{int}}
        {{mod|pmod|try_add|try_subtract|try_multiply|nvl|ifnull}}({{int}}, {{int}})
        {{negative|positive|ceil|floor|int|bigint|smallint|tinyint}}({{int}})
        {{ceil|ceiling|floor}}({{dbl}})
        {{round|bround}}({{int}}, {{-1|-2|1}})
        nvl2({{text}}, {{int}}, {{int}})
        CAST({{bool}} AS INT)
        {{CAST|TRY_CAST}}({{n|x|f|ts}} AS {{INT|LONG|SHORT}})
        {{len|char_length|character_length|octet_length|ascii|crc32}}({{text}})
        {{instr|locate}}({{text}}, {{text}})
        locate({{text}}, {{text}}, {{int}})
        position({{text}} IN {{text}})
        {{quarter|dayofmonth|dayofweek|weekday|dayofyear|weekofyear}}({{date}})
        {{unix_date|year|hour}}({{date}})
        {{minute|second|dayofweek|unix_timestamp|to_unix_timestamp}}({{time}})
        {{unix_seconds|unix_millis|unix_micros}}(CAST({{time}} AS TIMESTAMP))
        extract({{YEAR|QUARTER|MONTH|WEEK|DAY|DOW|DOY|HOUR|MINUTE}} FROM {{time}})
        {{date_part|datepart}}('{{yearofweek|DOW_ISO|mon}}', {{date}})
        {{datediff|date_diff}}({{date}}, {{date|time}})
        {{timestampdiff|datediff}}({_UNIT}, {{time}}, {{time}})
        CAST({{date}} - {{date}} AS INT)
        unix_timestamp(t, 'yyyy-MM-dd')
        {{array}}[{{0|1}}]
        {{get|element_at|try_element_at|array_position}}({{array}}, {{1|2|-1|i % 999}})
        {{size|cardinality|array_size|array_min|array_max}}({{array}})
        {{p|map('a', i, 'b', 2)}}[{{'a'|'ab'|s}}]
        {{size(p)|element_at(p, 'a')|size(map_keys(p))}}
        named_struct('k', {{int}}, 'v', {{text}}).k""",
    "dec": """{dec} {/|%} {int}
        {int} {/|*} {dec}
        {pmod|try_divide|try_add|try_multiply}({dec}, {dec})
        {round|bround}({dec}{|, 1|, -1|, 12})
        {ceil|floor}({dec})
        CAST({dbl} AS DECIMAL({20, 3|9, 2}))
        CAST({b|ts|n|m} AS {DECIMAL|DECIMAL(20, 6)})
        extract(SECOND FROM {time})
        {1.50BD|1BD|00.10|1.}""",
    "dbl": """{int} / {int}
        f {+|*|/|%} {f|i|m|2F}
        {dbl} % {dbl}
        n {+|/} {dec}
        {pmod|try_divide}({dbl}, {dbl})
        {round|bround}({dbl}{|, 1|, 2|, -1})
        round(f, 1)
        {sign|signum|sqrt|exp|ln|log|log2|log10|double}({dbl})
        {pow|power|log}({dbl}, {dbl})
        {2D|pi()|float(x)|float(w)}
        CAST({ts|b|n} AS {DOUBLE|FLOAT})
        months_between({time}, {date|time}{|, false})""",
    "text": f"""{{substr|substring|left|right|repeat}}({{text}}, {{0|1|3|-1|-3|-20}})
        substr({{text}}, {{i|0|-3|-20|2}}, {{i|-1|2|19}})
        substring({{text}} FROM {{2|-2}} FOR 2)
        {{lpad|rpad}}({{text}}, {{0|2|7|-1}}{{|, '0'|, 'éx'|, ''}})
        lpad({{int}}, 5, '0')
        {{ltrim|rtrim|btrim|ucase|lcase|initcap|md5|sha1|sha|hex|string}}({{text}})
        {{ltrim|rtrim|btrim|trim|replace}}({{text}}, {{text}})
        trim({{BOTH|LEADING|TRAILING}} {{text}} FROM {{text}})
        {{replace|translate}}({{text}}, {{text}}, {{text}})
        concat({{text}}, {{int|dec|date|bool|text}})
        concat_ws({{text}}, {{text}}, {{int|array|text}}, {{text}})
        {{split_part|substring_index}}({{text}}, {{text}}, {{1|2|-1|-2}})
        sha2({{text}}, {{256|0|512|1}})
        {{chr|char|hex}}({{int}})
        space({{0|2|-1}})
        regexp_replace({{text}}, {_PATTERN}, '{{|X|[$0]|\\\\$}}')
        regexp_replace({{text}}, {_GROUPS}, '$2-$1')
        regexp_extract({{text}}, {_GROUPS}{{|, 0|, 2}})
        CAST(regexp_extract_all({{text}}, {_GROUPS}, {{0|1}}) AS STRING)
        CAST(split({{text}}, {_PATTERN}{{|, 2|, 0}}) AS STRING)
        CAST(split({{text}}, '') AS STRING)
        split({{text}}, ',')[0]
        CAST({{array|bool}} AS STRING)
        CAST({{p|struct(i, s)|map_values(p)|binary(s)|m * 1e3}} AS STRING)
        array_join({{array}}, {{text}}{{|, '?'}})
        date_format({{time|date}}, {_DATE_PATTERN})
        from_unixtime(CAST(i AS BIGINT){{|, 'yyyy-MM'}})
        typeof({{int|dec|dbl|time}})""",
    "date": """{date} {+|-} {1|i|INTERVAL 3 MONTHS|INTERVAL 2 WEEKS|INTERVAL '1-2' YEAR TO MONTH}
        {date_add|dateadd|date_sub|add_months}({date|time}, {1|-13|i})
        {last_day|to_date|date}({date|time})
        {to_date|date}(t)
        next_day({date}, '{MO|Thu|sunday}')
        trunc({date}, '{YEAR|mm|quarter|WEEK}')
        make_date({2024|1|i}, {2|12}, {1|29})
        date_from_unix_date({i|19000})
        to_date(date_format({date}, 'dd/MM/yyyy'), '{dd/MM/yyyy|d/M/y|MM/dd/yyyy}')""",
    "time": f"""{{time}} {{+|-}} INTERVAL {{1 DAY 2 HOURS|-90 MINUTES|1.5 SECONDS|1 YEAR 1 MONTH}}
        {{time}} + INTERVAL '{{1 02:03:04|-0 00:00:00.5}}' DAY TO SECOND
        {{time|date}} - {{i|3}} * INTERVAL 1 {{DAY|HOUR}}
        {{timestampadd|dateadd}}({_UNIT}, {{1|-25|i}}, {{time|date}})
        date_trunc('{{YYYY|MM|DD|minute|SECOND|millisecond}}', {{time|date}})
        {{to_timestamp|try_to_timestamp|timestamp}}(t)
        try_to_timestamp(t, {_DATE_PATTERN})
        try_to_timestamp(date_format({{time}}, 'yyyyMMddHHmmss'), 'yyyyMMddHHmmss')
        to_timestamp(date_format(ts, 'd MMM yyyy hh:mm a XXX'), 'd MMM yyyy hh:mm a XXX')
        {{timestamp_seconds|timestamp_millis|timestamp_micros}}({{i|l}})
        CAST({{i|m|1.5e0}} AS TIMESTAMP)
        {{from_utc_timestamp|to_utc_timestamp}}({{time}}, '{{America/New_York|+05:30|UTC}}')""",
    "array": """{array_distinct|sort_array|reverse}({array})
        sort_array({array}, false)
        slice({array}, {1|2|-1|-5}, {0|1|5})
        concat({array}, {array})
        sequence({1|5|i % 4}, {1|3}{|, 1|, -2})
        CAST({array} AS ARRAY<BIGINT>)
        if({bool}, {array}, {array})""",
}
