//! Receives one connection's bytes before Python does, and passes on those that it cannot answer.

use std::os::fd::RawFd;

use nix::sys::socket::{MsgFlags, send};
use pyo3::types::{PyBytes, PyDict, PyTuple};
use pyo3::{intern, prelude::*};

use crate::fast_path::{FastPath, Peer, Rest};
use crate::request::END_OF_HEAD;

/// A function of Python's, and the arguments to call it with.
type Call<'py> = (Bound<'py, PyAny>, Bound<'py, PyTuple>);

/// What is known of the transport's socket.
///
/// Asking for it costs as much as half a redirect, and many connections bring only one request. So
/// the first response goes through the transport.
enum Socket {
    NotNeededYet,
    Needed,
    /// A transport in memory has none.
    Known(Option<RawFd>),
}

/// What is known of a connection while it is open.
struct Open {
    transport: Py<PyAny>,
    socket: Socket,
    /// Whether both the outbox and the transport are known to hold no bytes for this connection.
    /// A response must not overtake those.
    is_flushed: bool,
    peer: Peer,
    /// Python's `HttpProtocol`.
    protocol: Py<PyAny>,
}

impl Open {
    /// Returns the transport's socket, from the second call on.
    fn socket(&mut self, py: Python) -> PyResult<Option<RawFd>> {
        match self.socket {
            Socket::Known(socket) => Ok(socket),
            Socket::NotNeededYet => {
                self.socket = Socket::Needed;
                Ok(None)
            }
            Socket::Needed => {
                let socket = self.protocol.call_method0(py, "socket_number")?.extract(py)?;
                self.socket = Socket::Known(socket);
                Ok(socket)
            }
        }
    }

    /// Sends what the socket takes at once, and returns the rest, which the transport must send.
    ///
    /// Going through the transport every time would add 3% to the cost of a redirect. After an
    /// error nothing has been sent, so the transport meets the error too and deals with it.
    fn send<'a>(&mut self, py: Python, response: &'a [u8]) -> PyResult<&'a [u8]> {
        let Some(socket) = self.socket(py)? else {
            self.is_flushed = false;
            return Ok(response);
        };
        if !self.is_flushed {
            let unsent = self.transport.call_method0(py, intern!(py, "get_write_buffer_size"))?;
            if unsent.is_truthy(py)? {
                return Ok(response);
            }
        }
        let sent = send(socket, response, MsgFlags::empty()).unwrap_or(0);
        self.is_flushed = sent == response.len();
        Ok(&response[sent..])
    }
}

/// The fast path's side of one connection.
///
/// Once it has passed a read on, it passes on all that follow, until Python calls `resume`. So the
/// two never each hold a part of a request, and responses stay in order.
#[pyclass]
pub struct FastConnection {
    fast_path: Py<FastPath>,
    /// The responses that Python has yet to write, by their transports.
    outbox: Py<PyDict>,
    open: Option<Open>,
    is_active: bool,
    last_read_ended_a_head: bool,
    has_answered: bool,
}

#[pymethods]
impl FastConnection {
    #[new]
    fn new(fast_path: Py<FastPath>, outbox: Py<PyDict>) -> Self {
        Self {
            fast_path,
            outbox,
            open: None,
            is_active: false,
            last_read_ended_a_head: false,
            has_answered: false,
        }
    }

    fn connection_made(
        &mut self,
        protocol: Py<PyAny>,
        transport: Py<PyAny>,
        address: Py<PyBytes>,
        is_proxy: bool,
    ) {
        let peer = Peer { address, is_proxy, has_forwarded: false };
        let socket = Socket::NotNeededYet;
        self.open = Some(Open { transport, socket, is_flushed: true, peer, protocol });
        self.is_active = true;
    }

    /// Lets go of Python's objects. The garbage collector cannot see a cycle through this one.
    fn connection_lost(&mut self) {
        self.open = None;
    }

    fn data_received(this: &Bound<Self>, data: &Bound<PyBytes>) -> PyResult<()> {
        // The calls may come back to this object, so it must no longer be borrowed by then.
        let calls = this.borrow_mut().receive(data.py(), data.as_bytes())?;
        for (function, arguments) in calls {
            function.call1(arguments)?;
        }
        Ok(())
    }

    /// Answers again from the next read. Python calls this when it has answered all that it got.
    ///
    /// Python's parser cannot tell whether it holds the first letters of another request. It holds
    /// none if the last read ended with a blank line.
    fn resume(&mut self) {
        self.is_active = self.last_read_ended_a_head;
    }

    /// Leaves all reads to Python, until the next `resume`.
    fn pause(&mut self) {
        self.is_active = false;
    }

    /// Returns whether a request was answered here since the last call.
    fn take_has_answered(&mut self) -> bool {
        std::mem::take(&mut self.has_answered)
    }
}

impl FastConnection {
    /// Deals with one read, and returns the calls into Python that are still needed.
    fn receive<'py>(&mut self, py: Python<'py>, data: &[u8]) -> PyResult<Vec<Call<'py>>> {
        let mut calls = Vec::new();
        let Some(open) = &mut self.open else {
            return Ok(calls);
        };
        let outbox = self.outbox.bind(py);
        let is_free = self.is_active && (open.is_flushed || !outbox.contains(&open.transport)?);
        let mut fast_path = self.fast_path.borrow_mut(py);
        let (responses, rest) = match is_free {
            true => fast_path.receive(py, data, &mut open.peer)?,
            false => (&[][..], Rest::Bytes(data)),
        };
        if !responses.is_empty() {
            self.has_answered = true;
            let unsent = open.send(py, responses)?;
            if !unsent.is_empty() {
                let write = open.transport.bind(py).getattr(intern!(py, "write"))?;
                calls.push((write, (PyBytes::new(py, unsent),).into_pyobject(py)?));
            }
        }
        let (method, arguments) = match rest {
            Rest::Nothing => return Ok(calls),
            Rest::End => (intern!(py, "close"), PyTuple::empty(py)),
            Rest::Visit(visit, address) => {
                let fields = (visit.target, visit.headers(py)?, visit.keep_alive, address);
                (intern!(py, "receive_visit"), fields.into_pyobject(py)?)
            }
            Rest::Bytes(bytes) => {
                (intern!(py, "receive"), (PyBytes::new(py, bytes),).into_pyobject(py)?)
            }
        };
        calls.push((open.protocol.bind(py).getattr(method)?, arguments));
        (self.is_active, open.is_flushed) = (false, false);
        self.last_read_ended_a_head = data.ends_with(END_OF_HEAD);
        Ok(calls)
    }
}
