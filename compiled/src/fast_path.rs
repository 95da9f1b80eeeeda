//! Turns a visit into its redirect and its click, if nothing about it needs a decision.
//!
//! Domains, the blocklist, hot links and the server's state are read from Python's own objects at
//! every visit. So there is no copy of them that could fall behind.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use pyo3::types::{PyBytes, PyDict};
use pyo3::{PyTraverseError, PyVisit, intern, prelude::*};

use crate::clicks::{Click, ClickColumns};
use crate::links::{Entry, LinkTable};
use crate::request::{Visit, VisitParser};

/// The parts of the Python edge. `EdgeParts` in `hopline/edge/compiled.py` describes them.
#[derive(FromPyObject)]
struct Parts {
    links: Py<LinkTable>,
    clicks: Py<ClickColumns>,
    seal: Py<PyAny>,
    server: Py<PyAny>,
    blocklist: Py<PyAny>,
    domain_ids: Py<PyDict>,
    cdn_until: Py<PyDict>,
    clock: Py<PyAny>,
    client_address: Py<PyAny>,
    root: Vec<u8>,
    scan_mark: Vec<u8>,
    utm_mark: Vec<u8>,
    stamped_names: Vec<Vec<u8>>,
}

/// The most pipelined requests that are answered in one read. Python takes the others in turns with
/// other connections.
const MAX_ANSWERS_IN_A_READ: usize = 32;

/// The end of a read, from the first request that was not answered.
pub enum Rest<'a> {
    Nothing,
    /// Nothing, and the last response must be followed by closing the connection.
    End,
    /// One ordinary visit, which Python need not parse again, and its visitor's address.
    Visit(Visit<'a>, Py<PyBytes>),
    Bytes(&'a [u8]),
}

/// The other end of a connection.
pub struct Peer {
    pub address: Py<PyBytes>,
    pub is_proxy: bool,
    /// Python reads a connection's first `X-Forwarded-For`, so that it knows that one was believed.
    pub has_forwarded: bool,
}

/// The start of the redirects with one status, and how many were sent since the last count.
struct Head {
    status: u16,
    bytes: Vec<u8>,
    sent: u64,
}

/// What all connections of an edge share.
#[pyclass]
pub struct FastPath {
    parts: Parts,
    parser: VisitParser,
    heads: Vec<Head>,
    /// These three only save an allocation for each visit.
    responses: Vec<u8>,
    address: Vec<u8>,
    utm_parameters: Vec<u8>,
    time_spent: Duration,
}

#[pymethods]
impl FastPath {
    #[new]
    fn new(
        parts: Parts,
        heads: HashMap<u16, Vec<u8>>,
        headers: Vec<(Vec<u8>, String)>,
        max_request_bytes: usize,
    ) -> Self {
        Self {
            parts,
            parser: VisitParser::new(max_request_bytes, headers),
            heads: heads
                .into_iter()
                .map(|(status, bytes)| Head { status, bytes, sent: 0 })
                .collect(),
            responses: Vec::new(),
            address: Vec::new(),
            utm_parameters: Vec::new(),
            time_spent: Duration::ZERO,
        }
    }

    /// Shows the garbage collector the objects that may refer back to this one.
    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(&self.parts.links)?;
        visit.call(&self.parts.server)
    }

    /// Returns the redirects of each status since the last call, and the seconds that they took.
    fn take_counts(&mut self) -> (HashMap<u16, u64>, f64) {
        let used = self.heads.iter_mut().filter(|head| head.sent > 0);
        let counts = used.map(|head| (head.status, std::mem::take(&mut head.sent))).collect();
        (counts, std::mem::take(&mut self.time_spent).as_secs_f64())
    }
}

impl FastPath {
    /// Answers the requests at the start of a read. Returns their responses, and what is left.
    pub fn receive<'a>(
        &mut self,
        py: Python,
        mut data: &'a [u8],
        peer: &mut Peer,
    ) -> PyResult<(&[u8], Rest<'a>)> {
        self.responses.clear();
        for _ in 0..MAX_ANSWERS_IN_A_READ {
            let began = Instant::now();
            let Some((visit, after)) = self.parser.parse_first(data) else {
                break;
            };
            if !self.answer(py, &visit, peer)? {
                if after.is_empty() {
                    self.parts.copy_address(py, &visit, peer, &mut self.address)?;
                    let address = PyBytes::new(py, &self.address).unbind();
                    return Ok((&self.responses, Rest::Visit(visit, address)));
                }
                break;
            }
            self.time_spent += began.elapsed();
            if after.is_empty() {
                let rest = if visit.keep_alive { Rest::Nothing } else { Rest::End };
                return Ok((&self.responses, rest));
            }
            data = after;
        }
        Ok((&self.responses, Rest::Bytes(data)))
    }

    /// Records a click and appends its response, or returns false and has done neither.
    fn answer(&mut self, py: Python, visit: &Visit, peer: &mut Peer) -> PyResult<bool> {
        let parts = &self.parts;
        let Some(key) = parts.key_of(py, visit)? else {
            return Ok(false);
        };
        let Some(number) = parts.links.borrow(py).find(key) else {
            return Ok(false);
        };
        let now = parts.clock.call0(py)?.extract(py)?;
        let links = parts.links.borrow(py);
        let link = links.entry(number);
        let head = self.heads.iter_mut().find(|head| head.status == link.plain_status);
        let (Some(head), true) = (head, parts.is_settled(py, link, visit, now)?) else {
            return Ok(false);
        };

        let query = if link.forwards_query { visit.query } else { b"" };
        let tail = match visit.keep_alive {
            true => parts.server.getattr(py, intern!(py, "keep_alive_tail"))?,
            false => parts.server.getattr(py, intern!(py, "close_tail"))?,
        };
        self.responses.extend(&head.bytes);
        append_target(&mut self.responses, link.target(), query);
        self.responses.extend(tail.extract::<&[u8]>(py)?);
        parts.copy_stamped_parameters(link.target(), &mut self.utm_parameters);
        let link_id = link.link_id;
        drop(links);
        parts.links.borrow_mut(py).touch(number);
        parts.copy_address(py, visit, peer, &mut self.address)?;
        let click = Click {
            time: now,
            link_id,
            address: &self.address,
            user_agent: visit.user_agent.unwrap_or_default(),
            referrer: visit.referrer.unwrap_or_default(),
            country: visit.country.filter(|_| peer.is_proxy).unwrap_or_default(),
            languages: visit.languages.unwrap_or_default(),
            forwarded_utm: if contains(query, &parts.utm_mark) { query } else { b"" },
            utm_parameters: &self.utm_parameters,
        };
        let is_full = parts.clicks.borrow_mut(py).add(&click);
        if is_full {
            parts.seal.call0(py)?;
        }
        head.sent += 1;
        Ok(true)
    }
}

impl Parts {
    /// Returns the key that the visit spells exactly, if Python has seen its host before.
    fn key_of<'a>(&self, py: Python, visit: &Visit<'a>) -> PyResult<Option<(i32, &'a [u8])>> {
        let (Some(host), Some(code)) = (visit.host, visit.path.strip_prefix(&*self.root)) else {
            return Ok(None);
        };
        let domain_id = self.domain_ids.bind(py).get_item(PyBytes::new(py, host))?;
        domain_id.map(|domain_id| Ok((domain_id.extract()?, code))).transpose()
    }

    /// Returns whether Python would have nothing to check, load or decide for this visit.
    fn is_settled(&self, py: Python, link: &Entry, visit: &Visit, now: f64) -> PyResult<bool> {
        // The stamp of an empty blocklist is 0. Any other must see a target with its new query.
        let stamp: i64 = self.blocklist.getattr(py, intern!(py, "stamp"))?.extract(py)?;
        let changes_target = link.forwards_query && !visit.query.is_empty();
        let cdn_until = self.cdn_until.bind(py);
        Ok(now < link.expires_at
            && now <= link.refresh_at
            && link.stamp == stamp
            && (!changes_target || (stamp == 0 && link.target().starts_with(b"http")))
            && !contains(visit.query, &self.scan_mark)
            && (cdn_until.is_empty() || !cdn_until.contains(link.link_id)?)
            && !self.server.getattr(py, intern!(py, "draining"))?.is_truthy(py)?)
    }

    /// Replaces `copy` with what Python's `stamped_parameters` returns for the target.
    fn copy_stamped_parameters(&self, target: &[u8], copy: &mut Vec<u8>) {
        copy.clear();
        let query = split_at_first(b'?', split_at_first(b'#', target).0).1;
        for parameter in query.get(1..).unwrap_or_default().split(|&byte| byte == b'&') {
            let name = split_at_first(b'=', parameter).0;
            if self.stamped_names.iter().any(|each| each == name) {
                copy.extend(parameter);
                copy.push(b'&');
            }
        }
        copy.pop();
    }

    /// Replaces `copy` with the visitor's packed IP address.
    fn copy_address(
        &self,
        py: Python,
        visit: &Visit,
        peer: &mut Peer,
        copy: &mut Vec<u8>,
    ) -> PyResult<()> {
        copy.clear();
        let hops = visit.forwarded_for.filter(|_| peer.is_proxy);
        if let Some(address) = hops.filter(|_| peer.has_forwarded).and_then(single_ipv4) {
            copy.extend(address.octets());
        } else if let Some(hops) = hops {
            let address = self.client_address.call1(py, (&peer.address, PyBytes::new(py, hops)))?;
            peer.has_forwarded = !hops.is_empty();
            copy.extend(address.extract::<&[u8]>(py)?);
        } else {
            copy.extend(peer.address.as_bytes(py));
        }
        Ok(())
    }
}

fn single_ipv4(text: &[u8]) -> Option<Ipv4Addr> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|each| each == part)
}

/// Splits the text before the first `mark`. Without one, the second part is empty.
fn split_at_first(mark: u8, text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(memchr::memchr(mark, text).unwrap_or(text.len()))
}

/// Appends a target with a query added before its fragment, as Python's `with_query` does.
fn append_target(response: &mut Vec<u8>, target: &[u8], query: &[u8]) {
    if query.is_empty() {
        return response.extend(target);
    }
    let (address, fragment) = split_at_first(b'#', target);
    let joint: &[u8] = match split_at_first(b'?', address).1 {
        [] => b"?",
        [b'?'] | [.., b'&'] => b"",
        _ => b"&",
    };
    for part in [address, joint, query, fragment] {
        response.extend(part);
    }
}
