//! Reads what a client sends, for the names of the sites that it asks for: in a TLS ClientHello,
//! and in every request of a plain HTTP connection. It does no I/O.

mod http;
#[cfg(test)]
mod tests;

use cordon_api::policy::Host;
use rustls::server::Acceptor;

pub use self::http::Forwarding;
use self::http::Requests;
use crate::refusal::Refusal;

const MAX_HELD_BYTES: usize = 64 << 10;

/// Passes judgement on a site that was asked for. `None` is a ClientHello with no name.
pub type Judge<'a> = &'a dyn Fn(Option<Host>) -> Result<(), Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http,
    Other,
}

/// On these ports the client speaks first, and it must speak TLS or HTTP.
pub fn is_web_port(port: u16) -> bool {
    matches!(port, 80 | 443)
}

enum State {
    Unknown,
    /// With how many of the held bytes it has been given.
    Tls(Box<Acceptor>, usize),
    Http,
    Done,
}

pub struct Screen {
    state: State,
    protocol: Option<Protocol>,
    is_strict: bool,
    requests: Requests,
    held: Vec<u8>,
    /// How many of the held bytes were sent on before their protocol was known.
    sent_early: usize,
}

impl Screen {
    pub fn new(port: u16, forwarding: Option<Forwarding>) -> Self {
        // A proxy would obey whatever else it was sent.
        let is_http = forwarding.is_some();
        Self {
            state: if is_http { State::Http } else { State::Unknown },
            protocol: is_http.then_some(Protocol::Http),
            is_strict: is_web_port(port),
            requests: Requests::new(forwarding),
            held: Vec::new(),
            sent_early: 0,
        }
    }

    pub fn protocol(&self) -> Option<Protocol> {
        self.protocol
    }

    /// Whether all that follows may be sent on unread.
    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// Whether the server has whole requests to answer, and no piece of a refused one.
    pub fn owes_replies(&self) -> bool {
        self.requests.has_passed_one() && self.sent_early == 0
    }

    /// Adds to `output` what may be sent on, which holds even if a later part is refused.
    pub fn feed(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        judge: Judge,
    ) -> Result<(), Refusal> {
        let mut held = std::mem::take(&mut self.held);
        held.extend_from_slice(input);
        let mut rest = &held[..];
        while !rest.is_empty()
            && let Some(taken) = self.step(rest, output, judge)?
        {
            rest = &rest[taken..];
        }
        if rest.len() > MAX_HELD_BYTES {
            return Err(Refusal::Malformed(
                "the ClientHello or the headers are longer than 64 KiB",
            ));
        }
        self.held = rest.to_vec();
        Ok(())
    }

    /// Gives how many bytes it has dealt with, or `None` if it needs more.
    fn step(
        &mut self,
        bytes: &[u8],
        output: &mut Vec<u8>,
        judge: Judge,
    ) -> Result<Option<usize>, Refusal> {
        match &mut self.state {
            State::Unknown => self.identify(bytes, output),
            State::Tls(acceptor, given) => {
                let Some(site) = read_hello(acceptor, given, bytes)? else { return Ok(None) };
                judge(site)?;
                self.state = State::Done;
                Ok(Some(0))
            }
            State::Http => {
                let taken = self.requests.step(bytes, &mut self.sent_early, output, judge)?;
                if self.requests.take_switch() {
                    // The server may have declined, so what follows is recognized afresh.
                    (self.state, self.is_strict) = (State::Unknown, false);
                }
                Ok(taken)
            }
            State::Done => {
                output.extend_from_slice(&bytes[std::mem::take(&mut self.sent_early)..]);
                Ok(Some(bytes.len()))
            }
        }
    }

    fn identify(&mut self, bytes: &[u8], output: &mut Vec<u8>) -> Result<Option<usize>, Refusal> {
        self.protocol = recognize(bytes);
        self.state = match self.protocol {
            Some(Protocol::Tls) => State::Tls(Box::default(), 0),
            Some(Protocol::Http) => State::Http,
            Some(Protocol::Other) if self.is_strict => {
                return Err(Refusal::Malformed("ports 80 and 443 carry only HTTP and TLS"));
            }
            Some(Protocol::Other) => State::Done,
            None if self.is_strict => return Ok(None),
            // This may be a whole message of another protocol, whose client now waits for a reply.
            // No web server acts on a first line that has neither a version nor an end.
            None => {
                output.extend_from_slice(&bytes[self.sent_early..]);
                self.sent_early = bytes.len();
                return Ok(None);
            }
        };
        Ok(Some(0))
    }
}

/// The site that the ClientHello names, if any, once it is whole.
fn read_hello(
    acceptor: &mut Acceptor,
    given: &mut usize,
    bytes: &[u8],
) -> Result<Option<Option<Host>>, Refusal> {
    const MALFORMED: Refusal = Refusal::Malformed("the TLS ClientHello is malformed");
    while *given < bytes.len() {
        let taken = acceptor.read_tls(&mut &bytes[*given..]);
        *given += taken.ok().filter(|&count| count > 0).ok_or(MALFORMED)?;
        if let Some(accepted) = acceptor.accept().map_err(|_| MALFORMED)? {
            let site = accepted.client_hello().server_name().map(str::parse).transpose();
            return site.map(Some).map_err(|_| MALFORMED);
        }
    }
    Ok(None)
}

/// Errs towards TLS and HTTP: what any lenient server might take for them must pass their checks.
pub fn recognize(bytes: &[u8]) -> Option<Protocol> {
    match bytes {
        [20..=24] => return None,
        [20..=24, 3, ..] => return Some(Protocol::Tls),
        _ => {}
    }
    let text = bytes.trim_ascii_start();
    let method = text.split(u8::is_ascii_whitespace).next().unwrap_or(text);
    if !method.iter().all(u8::is_ascii_graphic) || text.starts_with(b"{") {
        return Some(Protocol::Other);
    }
    let end = text.iter().position(|&byte| byte == b'\n');
    let line = &text[..end.unwrap_or(text.len())];
    let has = |text: &[u8]| line.windows(text.len()).any(|word| word.eq_ignore_ascii_case(text));
    // HTTP/0.9 has no version, and some servers route such a request by the site in its target.
    if has(b"HTTP/") || method == b"GET" && (has(b" http://") || has(b" https://")) {
        return Some(Protocol::Http);
    }
    end.map(|_| Protocol::Other)
}
