//! A value of every type, with the schema and the JSON that it must get.

use serde_json::{Value, json};

/// What the cases need in their database.
pub(crate) const USER_TYPES: &str = "
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
    CREATE TYPE mood AS ENUM ('sad', 'so \"so\"');
    CREATE TYPE pair AS (n int, label text);
    CREATE TYPE floatrange AS RANGE (subtype = float8);
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE DOMAIN small_positive AS positive CHECK (VALUE < 100);
    CREATE DOMAIN whole AS numeric(30, 0);
    CREATE DOMAIN moment AS timestamptz;
    CREATE DOMAIN numbers AS int[];
    CREATE SCHEMA mine; CREATE TYPE mine.int4 AS ENUM ('one');";

/// Settings that change how the server prints or parses values.
pub(crate) const ODD_SETTINGS: &[&str] = &[
    "DateStyle = 'German'",
    "IntervalStyle = 'iso_8601'",
    "TimeZone = 'Asia/Tokyo'",
    "bytea_output = 'escape'",
    "extra_float_digits = -10",
    "client_encoding = 'LATIN1'",
    "lc_monetary = 'de_DE.utf8'",
    "standard_conforming_strings = off",
    "array_nulls = off",
    "search_path = mine",
];

/// A column's type, a literal of it, the name of its [`schema`], and its JSON text.
pub(crate) type Case = (&'static str, &'static str, &'static str, &'static str);

/// The schema of a nullable field. `name[]` is an array of `name`.
pub(crate) fn schema(name: &str) -> Value {
    let temporal = |format, kind| json!({"type": ["string", "null"], "format": format, "airbyte_type": kind});
    match name {
        "boolean" | "number" | "string" => json!({"type": [name, "null"]}),
        "integer" => json!({"type": ["number", "null"], "airbyte_type": "integer"}),
        "base64" => json!({"type": ["string", "null"], "contentEncoding": "base64"}),
        "date" => json!({"type": ["string", "null"], "format": "date"}),
        "time" => temporal("time", "time_without_timezone"),
        "timetz" => temporal("time", "time_with_timezone"),
        "timestamp" => temporal("date-time", "timestamp_without_timezone"),
        "timestamptz" => temporal("date-time", "timestamp_with_timezone"),
        _ => json!({"type": ["array", "null"], "items": schema(name.strip_suffix("[]").expect(name))}),
    }
}

#[rustfmt::skip]
pub(crate) const NUMBERS: &[Case] = &[
    ("bool", "true", "boolean", "true"),
    ("bool", "false", "boolean", "false"),
    ("int2", "-32768", "integer", "-32768"),
    ("int4", "2147483647", "integer", "2147483647"),
    ("int8", "-9223372036854775808", "integer", "-9223372036854775808"),
    ("oid", "4294967295", "integer", "4294967295"),
    ("numeric(38,0)", "12345678901234567890123456789012345678", "integer", "12345678901234567890123456789012345678"),
    ("numeric(30,0)", "1e24", "integer", "1000000000000000000000000"),
    ("numeric(10,2)", "-1234.5", "number", "-1234.50"),
    ("numeric(10,2)", "0", "number", "0.00"),
    ("numeric", "0", "number", "0"),
    ("numeric", "10000.0001", "number", "10000.0001"),
    ("numeric", "-1e-20", "number", "-0.00000000000000000001"),
    ("numeric", "99999999999999999999.00000000000000000009", "number", "99999999999999999999.00000000000000000009"),
    ("float4", "0.1", "number", "0.1"),
    ("float8", "0.30000000000000004", "number", "0.30000000000000004"),
    ("float8", "-1.5", "number", "-1.5"),
    ("money", "1234.5", "number", "1234.50"),
    ("money", "-0.05", "number", "-0.05"),
    ("money", "-92233720368547758.08", "number", "-92233720368547758.08"),
];

#[rustfmt::skip]
pub(crate) const STRINGS: &[Case] = &[
    ("text", "", "string", r#""""#),
    ("text", "\"q\" \\ \n\r\t\u{1}\u{7f} é 表 🌊 \u{2028}", "string", r#""\"q\" \\ \n\r\t\u0001\u007f é 表 🌊 \u2028""#),
    ("varchar(9)", "null", "string", r#""null""#),
    ("char(4)", "ab", "string", r#""ab  ""#),
    ("\"char\"", "x", "string", r#""x""#),
    ("name", "id", "string", r#""id""#),
    ("bytea", r"\x006bff", "string", r#""\\x006bff""#),
    ("bytea", "", "string", r#""\\x""#),
    ("bit", "1", "string", r#""1""#),
    ("bit(3)", "101", "string", r#""101""#),
    ("varbit", "000000001", "string", r#""000000001""#),
    ("json", "{\"a\":  1e400}\n", "string", r#""{\"a\":  1e400}\n""#),
    ("jsonb", r#"{"b":1.10,"a":[null]}"#, "string", r#""{\"a\": [null], \"b\": 1.10}""#),
    ("jsonb", "null", "string", r#""null""#),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "string", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
];

#[rustfmt::skip]
pub(crate) const TIMES: &[Case] = &[
    ("date", "1999-01-08", "date", r#""1999-01-08""#),
    ("date", "2024-02-29", "date", r#""2024-02-29""#),
    ("date", "0001-01-01", "date", r#""0001-01-01""#),
    ("date", "0001-12-31 BC", "date", r#""0001-12-31 BC""#),
    ("date", "0044-03-15 BC", "date", r#""0044-03-15 BC""#),
    ("date", "12000-01-01", "date", r#""+12000-01-01""#),
    ("date", "5874897-12-31", "date", r#""+5874897-12-31""#),
    ("timestamp", "2004-10-19 10:23", "timestamp", r#""2004-10-19T10:23:00.000000""#),
    ("timestamp", "1969-12-31 23:59:59.999999", "timestamp", r#""1969-12-31T23:59:59.999999""#),
    ("timestamp", "4713-01-01 01:02:03.5 BC", "timestamp", r#""4713-01-01T01:02:03.500000 BC""#),
    ("timestamp", "294276-12-31 23:59:59.999999", "timestamp", r#""+294276-12-31T23:59:59.999999""#),
    ("timestamptz", "2004-10-19 10:23-08", "timestamptz", r#""2004-10-19T18:23:00.000000Z""#),
    ("timestamptz", "0044-03-15 12:00+00 BC", "timestamptz", r#""0044-03-15T12:00:00.000000Z BC""#),
    ("time", "00:00", "time", r#""00:00:00.000000""#),
    ("time", "13:00:01.000001", "time", r#""13:00:01.000001""#),
    ("time", "24:00:00", "time", r#""23:59:59.999999""#),
    ("timetz", "12:00+05:30", "timetz", r#""12:00:00.000000+05:30""#),
    ("timetz", "13:00:01-00:30", "timetz", r#""13:00:01.000000-00:30""#),
    ("interval", "P1Y2M3DT4H5M6S", "string", r#""1 year 2 mons 3 days 04:05:06""#),
    ("interval", "-1 day +0.5 seconds", "string", r#""-1 days +00:00:00.5""#),
    ("interval", "0", "string", r#""00:00:00""#),
];

#[rustfmt::skip]
pub(crate) const GEOMETRY: &[Case] = &[
    ("point", "(3,7)", "string", r#""(3.0,7.0)""#),
    ("point", "(1e24,0.0001)", "string", r#""(1.0E24,1.0E-4)""#),
    ("line", "{4,5,6}", "string", r#""{4.0,5.0,6.0}""#),
    ("lseg", "((3,7),(15,18))", "string", r#""[(3.0,7.0),(15.0,18.0)]""#),
    ("box", "((3,7),(15,18))", "string", r#""(15.0,18.0),(3.0,7.0)""#),
    ("path", "[(3,7),(15,18)]", "string", r#""[(3.0,7.0),(15.0,18.0)]""#),
    ("path", "((3,7),(15,18))", "string", r#""((3.0,7.0),(15.0,18.0))""#),
    ("polygon", "((3,7),(15,18.5))", "string", r#""((3.0,7.0),(15.0,18.5))""#),
    ("circle", "<(5,7),10>", "string", r#""<(5.0,7.0),10.0>""#),
];

/// Types whose value is the server's own text.
#[rustfmt::skip]
pub(crate) const SERVER_TEXT: &[Case] = &[
    ("inet", "198.51.100.7", "string", r#""198.51.100.7""#),
    ("inet", "2001:db8::1/64", "string", r#""2001:db8::1/64""#),
    ("cidr", "198.51.100.0/24", "string", r#""198.51.100.0/24""#),
    ("macaddr", "08-00-2B-01-02-03", "string", r#""08:00:2b:01:02:03""#),
    ("macaddr8", "08:00:2b:01:02:03:04:05", "string", r#""08:00:2b:01:02:03:04:05""#),
    ("xml", "<a b=\"1\"/>", "string", r#""<a b=\"1\"/>""#),
    ("tsvector", "fat:2 cat", "string", r#""'cat' 'fat':2""#),
    ("tsquery", "fat & !cat", "string", r#""'fat' & !'cat'""#),
    ("jsonpath", "$.a", "string", r#""$.\"a\"""#),
    ("pg_lsn", "7/A25801C8", "string", r#""7/A25801C8""#),
    ("pg_snapshot", "10:20:14", "string", r#""10:20:14""#),
    ("txid_snapshot", "10:20:", "string", r#""10:20:""#),
    ("tid", "(1,2)", "string", r#""(1,2)""#),
    ("xid", "7", "string", r#""7""#),
    ("xid8", "7", "string", r#""7""#),
    ("cid", "7", "string", r#""7""#),
    ("regclass", "pg_class", "string", r#""pg_class""#),
    ("regtype", "int4", "string", r#""integer""#),
    ("aclitem", "postgres=r/postgres", "string", r#""postgres=r/postgres""#),
    ("refcursor", "c", "string", r#""c""#),
    ("int4range", "[1,5]", "string", r#""[1,6)""#),
    ("numrange", "empty", "string", r#""empty""#),
    ("daterange", "[2024-03-05,)", "string", r#""[2024-03-05,)""#),
    ("tstzrange", "[2024-03-05 10:00+02,)", "string", r#""[\"2024-03-05 08:00:00+00\",)""#),
];

#[rustfmt::skip]
pub(crate) const USER_DEFINED: &[Case] = &[
    ("mood", "so \"so\"", "string", r#""so \"so\"""#),
    ("mine.int4", "one", "string", r#""one""#),
    ("pair", "(1,\"a b\")", "string", r#""(1,\"a b\")""#),
    ("pair", "(,)", "string", r#""(,)""#),
    ("floatrange", "[0.1,0.30000000000000004)", "string", r#""[0.1,0.30000000000000004)""#),
    ("small_positive", "5", "integer", "5"),
    ("whole", "123456789012345678901234567890", "integer", "123456789012345678901234567890"),
    ("moment", "2024-03-05 10:00+02", "timestamptz", r#""2024-03-05T08:00:00.000000Z""#),
    ("hstore", r#"a=>"x\"y", b=>NULL"#, "string", r#""{\"a\":\"x\\\"y\",\"b\":null}""#),
    ("hstore", "", "string", r#""{}""#),
    ("citext", "MiXed", "string", r#""MiXed""#),
    ("ltree", "top.science", "string", r#""top.science""#),
    ("numbers", "{1,2}", "integer[]", "[1,2]"),
    ("positive[]", "{1,NULL}", "integer[]", "[1,null]"),
    ("mood[]", "{sad,NULL}", "string[]", r#"["sad",null]"#),
    ("pair[]", r#"{"(1,a)","(,)",NULL}"#, "string[]", r#"["(1,a)","(,)",null]"#),
    ("floatrange[]", r#"{"[1,2)"}"#, "string[]", r#"["[1,2)"]"#),
    ("hstore[]", r#"{"a=>1"}"#, "string[]", r#"["{\"a\":\"1\"}"]"#),
    ("citext[]", "{{A},{b}}", "string[]", r#"[["A"],["b"]]"#),
];

#[rustfmt::skip]
pub(crate) const ARRAYS: &[Case] = &[
    ("int[]", "{}", "integer[]", "[]"),
    ("int[]", "{{1,2},{3,NULL}}", "integer[]", "[[1,2],[3,null]]"),
    ("int2[]", "[-1:0]={7,8}", "integer[]", "[7,8]"),
    ("int8[]", "{{{9223372036854775807}},{{1}}}", "integer[]", "[[[9223372036854775807]],[[1]]]"),
    ("bool[]", "{t,f,NULL}", "boolean[]", "[true,false,null]"),
    ("oid[]", "{564182}", "number[]", "[564182]"),
    ("numeric(38,0)[]", "{12345678901234567890123456789012345678}", "number[]", "[12345678901234567890123456789012345678]"),
    ("float4[]", "{0.1}", "number[]", "[0.1]"),
    ("money[]", "{1234.5}", "number[]", "[1234.50]"),
    ("text[]", r#"{"NULL",NULL,"a,b","","\"}"}"#, "string[]", r#"["NULL",null,"a,b","","\"}"]"#),
    ("char(2)[]", "{a}", "string[]", r#"["a "]"#),
    ("bytea[]", r#"{"\\x6b70"}"#, "base64[]", r#"["a3A="]"#),
    ("bit(1)[]", "{1,0}", "boolean[]", "[true,false]"),
    ("bit(3)[]", "{101}", "string[]", r#"["101"]"#),
    ("uuid[]", "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}", "string[]", r#"["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]"#),
    ("jsonb[]", r#"{"{\"a\":1}","null",NULL}"#, "string[]", r#"["{\"a\": 1}","null",null]"#),
    ("date[]", r#"{"0044-03-15 BC"}"#, "date[]", r#"["0044-03-15 BC"]"#),
    ("time[]", "{13:00:01}", "time[]", r#"["13:00:01.000000"]"#),
    ("timetz[]", "{13:00:01+08}", "timetz[]", r#"["13:00:01.000000+08:00"]"#),
    ("timestamp[]", "{2004-10-19T10:23}", "timestamp[]", r#"["2004-10-19T10:23:00.000000"]"#),
    ("timestamptz[]", "{2004-10-19T10:23-08}", "timestamptz[]", r#"["2004-10-19T18:23:00.000000Z"]"#),
    ("interval[]", "{P1D}", "string[]", r#"["1 day"]"#),
    ("inet[]", "{198.51.100.7,NULL}", "string[]", r#"["198.51.100.7",null]"#),
    ("box[]", "{(1,1),(0,0);(2,2),(0,0)}", "string[]", r#"["(1.0,1.0),(0.0,0.0)","(2.0,2.0),(0.0,0.0)"]"#),
];
