//! Just enough HTTP/1.1 for the fake, with replies that can be withheld.

use std::io::{self, BufRead, Write};

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    /// The method's name, such as `UpsertEdge`, or else the verb and path: `POST /v1/documents`.
    pub action: String,
    pub verb: String,
    pub target: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Value,
}

pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) header: Option<String>,
    pub(super) body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn read(connection: &mut impl BufRead) -> Option<Self> {
        let mut lines = connection.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let (verb, target) = first.rsplit_once(' ')?.0.split_once(' ')?;
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        let path = target.split('?').next()?;
        let method = path.strip_prefix("/raystack.compass.v1beta1.CompassService/");
        let mut request = Self {
            action: method.map_or_else(|| format!("{verb} {path}"), str::to_owned),
            verb: verb.into(),
            target: target.into(),
            headers: lines.filter_map(header).collect(),
            body: Value::Null,
        };
        let mut body = vec![0; request.header("content-length").unwrap_or("0").parse().ok()?];
        connection.read_exact(&mut body).ok()?;
        request.body = serde_json::from_slice(&body).unwrap_or_default();
        Some(request)
    }
}

impl Reply {
    pub(super) fn json(status: u16, body: Value) -> Self {
        Self { status, header: None, body: body.to_string() }
    }

    pub(super) fn write(&self, mut connection: impl Write) -> io::Result<()> {
        let Self { status, header, body } = self;
        let header = header.as_ref().map(|header| format!("{header}\r\n")).unwrap_or_default();
        let text = format!("HTTP/1.1 {status} \r\n{header}Content-Length: {}\r\n\r\n{body}", body.len());
        connection.write_all(text.as_bytes())
    }
}
