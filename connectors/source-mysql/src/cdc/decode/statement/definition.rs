//! Parses a column's definition, and writes its type as the catalog would.

use super::lexer::{Dialect, Token};
use super::tokens::Tokens;
use crate::cdc::layout::{DeclaredColumn, TABLE_CHARSET, UNKNOWN_TYPE};
use crate::quote;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Definition {
    pub(crate) column: DeclaredColumn,
    pub(crate) position: Option<ColumnPosition>,
    pub(crate) is_auto_increment: bool,
    pub(crate) is_generated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ColumnPosition {
    First,
    After(String),
}

/// Each type's other names, longest first, with the catalog's name for it.
const SYNONYMS: [(&[&str], &str); 11] = [
    (
        &[
            "CHAR VARYING",
            "CHARACTER VARYING",
            "NCHAR VARCHAR",
            "NCHAR VARYING",
            "NVARCHAR",
            "VARCHARACTER",
        ],
        "varchar",
    ),
    (&["CHARACTER", "NCHAR"], "char"),
    (&["LONG VARBINARY"], "mediumblob"),
    (&["LONG VARCHAR", "LONG CHAR VARYING", "LONG"], "mediumtext"),
    (&["BOOL", "BOOLEAN", "INT1"], "tinyint"),
    (&["INT2"], "smallint"),
    (&["INT3", "MIDDLEINT"], "mediumint"),
    (&["INTEGER", "INT4"], "int"),
    (&["INT8", "SERIAL"], "bigint"),
    (&["DEC", "FIXED", "NUMERIC"], "decimal"),
    (&["DOUBLE PRECISION", "FLOAT8"], "double"),
];

/// What follows a type and its size.
#[derive(Default)]
struct Attributes {
    charset: Option<String>,
    position: Option<ColumnPosition>,
    is_unsigned: bool,
    is_required: bool,
    is_auto_increment: bool,
    is_generated: bool,
}

impl Definition {
    /// Parses a name, a type and attributes.
    pub(super) fn parse(mut rest: Tokens<'_>, dialect: Dialect) -> Option<Self> {
        let name = rest.column()?;
        let is_national = rest.skip(&["NATIONAL"]) || rest.starts_with_any(&["NCHAR", "NVARCHAR"]);
        let is_serial = rest.starts_with_any(&["SERIAL"]);
        let mut kind = kind(&mut rest, dialect)?;
        let mut arguments = rest.parenthesized().map_or(Some(Vec::new()), arguments);
        let mut attributes = Attributes::parse(rest)?;
        attributes.is_unsigned |= is_serial;
        attributes.is_auto_increment |= is_serial;
        if is_national {
            attributes.charset = Some("utf8mb3".to_owned());
        }
        if kind == "json" && dialect.is_mariadb {
            kind = "longtext".to_owned();
            attributes.charset = Some("utf8mb4".to_owned());
        }
        // `FLOAT(p)` gives the precision in bits.
        if let ("float", Some([bits])) = (kind.as_str(), arguments.as_deref()) {
            let is_double = bits.parse::<u8>().ok()? > 24;
            kind = if is_double { "double" } else { "float" }.to_owned();
            arguments = Some(Vec::new());
        }
        let charset = charset(&mut kind, attributes.charset);
        let mut full_type = match arguments {
            None => UNKNOWN_TYPE.to_owned(),
            Some(arguments) if arguments.is_empty() => kind,
            Some(arguments) => format!("{kind}({})", arguments.join(",")),
        };
        if attributes.is_unsigned {
            full_type += " unsigned";
        }
        let column = DeclaredColumn {
            name,
            full_type,
            charset,
        }
        .with_nullability(!attributes.is_required && !attributes.is_auto_increment);
        Some(Self {
            column,
            position: attributes.position,
            is_auto_increment: attributes.is_auto_increment,
            is_generated: attributes.is_generated,
        })
    }
}

/// Consumes a type's name, and returns the catalog's name for that type.
fn kind(rest: &mut Tokens<'_>, dialect: Dialect) -> Option<String> {
    for (synonyms, kind) in SYNONYMS {
        if synonyms
            .iter()
            .any(|synonym| rest.skip(&synonym.split(' ').collect::<Vec<_>>()))
        {
            return Some(kind.to_owned());
        }
    }
    let word = rest.name()?.to_lowercase();
    let kind = match word.as_str() {
        "real" if !dialect.has(Dialect::REAL_AS_FLOAT) => "double",
        "real" | "float4" => "float",
        "date" if dialect.has(Dialect::ORACLE) => "datetime",
        "varchar2" => "varchar",
        "number" | "raw" | "clob" => UNKNOWN_TYPE,
        _ if rest.skip_mark('.') => UNKNOWN_TYPE,
        other => other,
    };
    Some(kind.to_owned())
}

/// A type's sizes or labels, or `None` if a label is not a plain string.
fn arguments(list: Tokens<'_>) -> Option<Vec<String>> {
    let argument = |item: Tokens<'_>| match item.0 {
        [Token::Word(size)] if size.bytes().all(|byte| byte.is_ascii_digit()) => Some(size.clone()),
        [Token::Text(label)] => Some(quote::text(label.trim_end_matches(' '))),
        _ => None,
    };
    list.items().map(argument).collect()
}

/// The character set of a column of this type. A text type in the set `binary` is changed to the matching
/// binary type, as the server does.
fn charset(kind: &mut String, named: Option<String>) -> Option<String> {
    let is_text = kind.ends_with("char") || kind.ends_with("text");
    if is_text && named.as_deref() == Some("binary") {
        *kind = kind.replace("char", "binary").replace("text", "blob");
        return None;
    }
    (is_text || kind == "enum" || kind == "set").then(|| named.unwrap_or(TABLE_CHARSET.to_owned()))
}

/// Consumes `CHARACTER SET x` or `COLLATE x`, if that comes next. Returns `Some(None)` if `x` does not
/// identify a character set.
pub(super) fn named_charset(rest: &mut Tokens<'_>) -> Option<Option<String>> {
    let is_named = rest.skip(&["CHARACTER", "SET"])
        || rest.skip(&["CHAR", "SET"])
        || rest.skip_any(&["CHARSET", "COLLATE"]);
    if !is_named {
        return None;
    }
    rest.skip_mark('=');
    let (Token::Word(name) | Token::QuotedName(name) | Token::Text(name)) = rest.take()? else {
        return None;
    };
    // A collation's name starts with that of its character set. MariaDB's `uca1400_…` are the exception: they
    // fit several sets.
    let name = name.to_lowercase();
    Some(
        name.split('_')
            .next()
            .filter(|set| !["default", "uca1400"].contains(set))
            .map(str::to_owned),
    )
}

impl Attributes {
    fn parse(mut rest: Tokens<'_>) -> Option<Self> {
        let mut found = Self::default();
        loop {
            if let Some(named) = named_charset(&mut rest) {
                found.charset = found.charset.or(named);
                continue;
            }
            if rest.parenthesized().is_some() {
                continue;
            }
            let word = match rest.take() {
                None => return Some(found),
                Some(Token::Word(word)) => word.to_uppercase(),
                Some(_) => continue,
            };
            match word.as_str() {
                "UNSIGNED" | "ZEROFILL" => found.is_unsigned = true,
                "ASCII" => found.charset = Some("latin1".to_owned()),
                "UNICODE" => found.charset = Some("ucs2".to_owned()),
                "BYTE" => found.charset = Some("binary".to_owned()),
                "NOT" => found.is_required |= rest.skip(&["NULL"]),
                "PRIMARY" => found.is_required = true,
                "AUTO_INCREMENT" | "SERIAL" => found.is_auto_increment = true,
                "AS" => found.is_generated = true,
                "FIRST" => found.position = Some(ColumnPosition::First),
                "AFTER" => found.position = Some(ColumnPosition::After(rest.column()?)),
                // A name may follow, which could be taken for a keyword.
                "DEFAULT" | "REFERENCES" | "CONSTRAINT" if rest.0.first()?.name().is_some() => {
                    rest.column();
                }
                "PARTITION" => return Some(found),
                _ => {}
            }
        }
    }
}
