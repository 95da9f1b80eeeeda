//! Reads the one kind of request that needs no judgement, and gives up on every other.
//!
//! Two HTTP parsers differ at the margins of the standard. So whatever is unusual is left to
//! Python's, even if it is valid.

use hashbrown::HashMap;
use memchr::memmem;
use pyo3::types::{PyBytes, PyDict};
use pyo3::{intern, prelude::*};

pub const END_OF_HEAD: &[u8] = b"\r\n\r\n";
/// A request with more headers than this is left to Python.
const MAX_HEADERS: usize = 48;
/// So is one with a header whose name is longer than this.
const MAX_NAME_BYTES: usize = 64;

/// A whole `GET` without a body.
///
/// A header that was not sent is `None`.
#[derive(Default)]
pub struct Visit<'a> {
    pub target: &'a str,
    pub path: &'a [u8],
    pub query: &'a [u8],
    /// Whether the connection stays open after the response.
    pub keep_alive: bool,
    pub host: Option<&'a [u8]>,
    pub user_agent: Option<&'a [u8]>,
    pub referrer: Option<&'a [u8]>,
    pub languages: Option<&'a [u8]>,
    pub forwarded_for: Option<&'a [u8]>,
    pub country: Option<&'a [u8]>,
    /// One of the headers that a CDN adds. Python asks only whether there is any.
    pub cdn: Option<&'a [u8]>,
}

impl Visit<'_> {
    /// Returns the headers as Python's `Request` holds them.
    pub fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let headers = PyDict::new(py);
        for (key, value) in [
            (intern!(py, "host"), self.host),
            (intern!(py, "user-agent"), self.user_agent),
            (intern!(py, "referer"), self.referrer),
            (intern!(py, "accept-language"), self.languages),
            (intern!(py, "x-forwarded-for"), self.forwarded_for),
            (intern!(py, "country"), self.country),
            (intern!(py, "cdn"), self.cdn),
        ] {
            if let Some(value) = value {
                headers.set_item(key, PyBytes::new(py, value))?;
            }
        }
        Ok(headers)
    }
}

/// What a header is to the fast path.
#[derive(Clone, Copy)]
enum Meaning {
    Host,
    UserAgent,
    Referrer,
    Languages,
    ForwardedFor,
    Country,
    Cdn,
    Connection,
    NeedsPython,
}

pub struct VisitParser {
    max_bytes: usize,
    end_of_head: Box<memmem::Finder<'static>>,
    /// By the header's name in lower case. Those that are not listed are ignored.
    meanings: HashMap<Vec<u8>, Meaning>,
}

impl VisitParser {
    /// `heeded` has the name of each header that Python heeds, and its key in `Request.headers`.
    pub fn new(max_bytes: usize, heeded: Vec<(Vec<u8>, String)>) -> Self {
        let meaning_of = |key: &str| match key {
            "host" => Meaning::Host,
            "user-agent" => Meaning::UserAgent,
            "referer" => Meaning::Referrer,
            "accept-language" => Meaning::Languages,
            "x-forwarded-for" => Meaning::ForwardedFor,
            "country" => Meaning::Country,
            "cdn" => Meaning::Cdn,
            "connection" => Meaning::Connection,
            _ => Meaning::NeedsPython,
        };
        let meanings = heeded.into_iter().map(|(name, key)| (name, meaning_of(&key))).collect();
        Self { max_bytes, end_of_head: Box::new(memmem::Finder::new(END_OF_HEAD)), meanings }
    }

    /// Returns the visit with which the data starts, if it does, and the bytes after it.
    pub fn parse_first<'a>(&self, data: &'a [u8]) -> Option<(Visit<'a>, &'a [u8])> {
        let end = self.end_of_head.find(&data[..data.len().min(self.max_bytes)])?;
        let (head, after) = data.split_at(end + END_OF_HEAD.len());
        let visit = self.parse(head)?;
        (visit.keep_alive || after.is_empty()).then_some((visit, after))
    }

    /// Returns the visit, if the data is exactly one.
    fn parse<'a>(&self, data: &'a [u8]) -> Option<Visit<'a>> {
        if !data.starts_with(b"GET /") || !is_tidy(data) {
            return None;
        }
        let mut headers = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut []);
        let parsed = request.parse_with_uninit_headers(data, &mut headers).ok()?;
        let target = request.path.filter(|target| !target.contains('#'))?;
        if parsed != httparse::Status::Complete(data.len()) {
            return None;
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (path, query) = (path.as_bytes(), query.as_bytes());
        let mut visit = Visit { target, path, query, ..Visit::default() };
        let mut connection = None;
        let mut buffer = [0; MAX_NAME_BYTES];
        for header in request.headers.iter() {
            let name = buffer.get_mut(..header.name.len())?;
            name.copy_from_slice(header.name.as_bytes());
            name.make_ascii_lowercase();
            let field = match self.meanings.get(&*name) {
                Some(Meaning::Host) => &mut visit.host,
                Some(Meaning::UserAgent) => &mut visit.user_agent,
                Some(Meaning::Referrer) => &mut visit.referrer,
                Some(Meaning::Languages) => &mut visit.languages,
                Some(Meaning::ForwardedFor) => &mut visit.forwarded_for,
                Some(Meaning::Country) => &mut visit.country,
                Some(Meaning::Cdn) => {
                    visit.cdn = Some(header.value);
                    continue;
                }
                Some(Meaning::Connection) => &mut connection,
                Some(Meaning::NeedsPython) => return None,
                None => continue,
            };
            let is_repeated = field.replace(header.value).is_some();
            if is_repeated {
                return None;
            }
        }
        visit.keep_alive = match connection {
            None => request.version == Some(1),
            Some(b"keep-alive" | b"Keep-Alive") => true,
            Some(b"close" | b"Close") => false,
            Some(_) => return None,
        };
        // Python refuses a list of hosts, and decides about a request without one.
        visit.host.is_some_and(|host| !host.contains(&b',')).then_some(visit)
    }
}

/// Returns whether the data is lines of printable ASCII, each ending in CRLF after no space.
fn is_tidy(data: &[u8]) -> bool {
    // Without an early exit or a branch, the compiler can test many bytes at once.
    data.iter().zip(&data[1..]).fold(true, |is_tidy, (&before, &byte)| {
        let is_text = (b' '..=b'~').contains(&byte) & (before != b'\r');
        let ends_line = (byte == b'\r') & (before != b' ') | (byte == b'\n') & (before == b'\r');
        is_tidy & (is_text | ends_line)
    })
}
